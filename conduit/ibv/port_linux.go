package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

// port is a way out of this host: one address of a port, in one partition.
type port struct {
	verbs.Port
	device    *verbs.Device
	gid       verbs.GID
	partition verbs.Partition
}

func (p port) String() string {
	name := fmt.Sprintf("%s port %d", p.device.Name, p.Number)
	if !p.NeedsGID {
		return fmt.Sprintf("%s, LID %d (%s)", name, p.LID, p.network())
	}
	return fmt.Sprintf("%s, GID %d (%s, %v)", name, p.gid.Index, p.network(), p.gid.Addr.Unmap())
}

// defaultKey is that of the partition to which a port belongs unless it is told otherwise.
const defaultKey = 0xffff

// network is equal for ports that may be able to reach one another.
func (p port) network() string {
	if p.partition.Key == defaultKey {
		return p.protocol()
	}
	return fmt.Sprintf("%s, partition %#x", p.protocol(), p.partition.Key)
}

func (p port) protocol() string {
	switch {
	case !p.Ethernet:
		return fmt.Sprintf("InfiniBand subnet %x", p.gid.Addr.AsSlice()[:8])
	case !p.gid.RoCEv2:
		return "RoCE v1"
	case p.gid.Addr.Is4In6():
		return "RoCE v2 over IPv4"
	}
	return "RoCE v2 over IPv6"
}

// preference is lower for a port and address that are likelier to reach the rest of a cluster.
func (p port) preference() int {
	switch addr := p.gid.Addr.Unmap(); {
	case !p.Ethernet:
		return 0
	case !p.gid.RoCEv2:
		return 4
	case addr.IsLinkLocalUnicast() || addr.IsLoopback():
		return 3
	case addr.Is6():
		return 2
	}
	return 1
}

// mostPorts bounds those that a rank tries, and so its card. mostPartitions does so for each physical port.
const mostPorts, mostPartitions = 32, 4

// missing is an error about hardware that a setting names and the host lacks.
type missing struct{ error }

// findPorts returns the ports that config allows, the most promising first, with their devices open. If there are none
// it says why.
func findPorts(config *options) (ports []port, err error) {
	devices, names, err := verbs.Open(config.Device)
	if len(names) == 0 { // the library or its provider is what is missing, if the kernel has one
		names = kernelAdapters()
	}
	if config.Device != "" && !slices.Contains(names, config.Device) {
		return nil, errors.Join(fmt.Errorf("GEX_IBV_DEVICE is %s, and this host has %s", config.Device, cmp.Or(strings.Join(names, ", "), "no adapter")), err)
	}
	for _, d := range devices {
		found, why := usablePorts(d, config)
		ports, err = append(ports, found...), errors.Join(err, why)
	}
	slices.SortStableFunc(ports, func(a, b port) int {
		return cmp.Or(cmp.Compare(b.Speed, a.Speed), cmp.Compare(a.preference(), b.preference()), cmp.Compare(a.partition.Index, b.partition.Index))
	})
	ports = ports[:min(len(ports), mostPorts)]
	for _, d := range devices {
		if !slices.ContainsFunc(ports, func(p port) bool { return p.device == d }) {
			_ = d.Close() // nothing was made on it
		}
	}
	switch {
	case len(ports) > 0:
		return ports, nil
	case len(names) == 0 || errors.As(err, new(missing)):
		return nil, err
	}
	return nil, conduit.Unusable(err)
}

// kernelAdapters returns the names of those that have a driver, even in a container that cannot open them.
func kernelAdapters() (names []string) {
	entries, _ := os.ReadDir("/sys/class/infiniband")
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// usablePorts returns the ports of a device that config allows, and why others are of no use.
func usablePorts(d *verbs.Device, config *options) (usable []port, why error) {
	ports, err := d.Ports()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.Name, err)
	}
	if config.Port > len(ports) {
		return nil, missing{fmt.Errorf("GEX_IBV_PORT is %d, and %s has %d", config.Port, d.Name, len(ports))}
	}
	for _, physical := range ports {
		if config.Port != 0 && config.Port != physical.Number {
			continue
		}
		p, name := port{Port: physical, device: d}, fmt.Sprintf("%s port %d", d.Name, physical.Number)
		if !p.Active {
			why = errors.Join(why, fmt.Errorf("%s is down: check its cable, its network interface and, on InfiniBand, the subnet manager", name))
			continue
		}
		var partitions []verbs.Partition
		if p.gid, err = bestGID(p, name, config.GIDIndex); err == nil {
			partitions, err = fullPartitions(d.Partitions(physical), name, config.Partition)
		}
		why = errors.Join(why, err)
		for _, p.partition = range partitions {
			usable = append(usable, p)
		}
	}
	return usable, why
}

// bestGID returns the entry with the wanted index, or for -1 the first of the best.
func bestGID(p port, name string, wanted int) (verbs.GID, error) {
	var indices []int
	var allowed []port
	for _, p.gid = range p.device.GIDs(p.Port) {
		if indices = append(indices, p.gid.Index); wanted < 0 || wanted == p.gid.Index {
			allowed = append(allowed, p)
		}
	}
	switch {
	case len(indices) == 0:
		return verbs.GID{}, fmt.Errorf("%s has no GID: give its network interface an address", name)
	case len(allowed) == 0:
		return verbs.GID{}, missing{fmt.Errorf("GEX_IBV_GID_INDEX is %d, and %s has %v", wanted, name, indices)}
	}
	return slices.MinFunc(allowed, func(a, b port) int { return cmp.Compare(a.preference(), b.preference()) }).gid, nil
}

// fullPartitions returns those of which a port is a full member, as two limited ones cannot talk. wanted is 0 for any.
func fullPartitions(table []verbs.Partition, name string, wanted uint16) (full []verbs.Partition, err error) {
	var keys []string
	listed := wanted == 0
	for _, entry := range table {
		keys = append(keys, fmt.Sprintf("%#x", entry.Key))
		if wanted != 0 && entry.Key|verbs.FullMember != wanted|verbs.FullMember {
			continue
		}
		if listed = true; entry.Key&verbs.FullMember != 0 && len(full) < mostPartitions {
			full = append(full, entry)
		}
	}
	switch {
	case !listed:
		return nil, missing{fmt.Errorf("GEX_IBV_PKEY is %#x, and %s has %v", wanted, name, keys)}
	case full == nil:
		return nil, fmt.Errorf("%s has the partition keys %v, and is a full member of none that GEX_IBV_PKEY allows: "+
			"have the subnet manager make it one", name, keys)
	}
	return full, nil
}
