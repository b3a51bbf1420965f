package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Device is an open adapter, with a protection domain.
type Device struct {
	Name  string
	Sysfs string // its folder in /sys/class/infiniband
	Limits
	EventFD int // readable while an event waits

	context, domain uintptr
	ports           int
	event           asyncEvent
	eventArgs       [2]uintptr
}

// Limits is what a device allows.
type Limits struct {
	RegionBytes                          uint64
	QueueDepth, SharedDepth, Completions int
	Reads                                int // under way on one connection, in each direction
}

// Open opens the InfiniBand and RoCE adapters that it can, or only the one that is named. It also returns the names of
// all that the library lists. The error says why some could not be opened, or why there are none.
func Open(name string) (devices []*Device, listed []string, err error) {
	if err := load(); err != nil {
		return nil, nil, err
	}
	var count int32
	list, err := create(lib.listDevices, uintptr(unsafe.Pointer(&count)))
	switch {
	case errors.Is(err, unix.ENOSYS):
		return nil, nil, errors.New("there is no adapter: the kernel has no RDMA support loaded (module ib_uverbs)")
	case err != nil:
		return nil, nil, err
	}
	defer lib.freeList.Call(list)
	if count == 0 {
		return nil, nil, errors.New("there is no adapter: libibverbs finds none (see ibv_devices; it needs the adapter's " +
			"provider and, in a container, /dev/infiniband)")
	}
	for _, entry := range unsafe.Slice(at[uintptr](list), count) {
		head := at[deviceHead](entry)
		d := &Device{Name: unix.ByteSliceToString(head.name[:]), Sysfs: unix.ByteSliceToString(head.sysfs[:])}
		if listed = append(listed, d.Name); name != "" && name != d.Name {
			continue
		}
		if failure := d.open(entry); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", d.Name, failure), d.Close())
		} else {
			devices = append(devices, d)
		}
	}
	return devices, listed, err
}

func (d *Device) open(listed uintptr) (err error) {
	if at[deviceHead](listed).transport != transportIB {
		return errors.New("it is neither InfiniBand nor RoCE, so it needs libfabric")
	}
	if d.context, err = create(lib.open, listed); err != nil {
		return fmt.Errorf("%w; check the permissions of /dev/infiniband", err)
	}
	var a deviceAttributes
	if err := call(lib.queryDevice, d.context, uintptr(unsafe.Pointer(&a))); err != nil {
		return err
	}
	d.ports = int(a.ports)
	d.Limits = Limits{
		RegionBytes: a.regionBytes, QueueDepth: int(a.queueDepth), SharedDepth: int(a.sharedDepth),
		Completions: int(a.completions), Reads: int(min(a.readsMade, a.readsServed)),
	}
	if d.SharedDepth == 0 || d.Reads == 0 {
		return errors.New("it has no shared receive queues, or no RDMA reads, so it needs libfabric")
	}
	d.EventFD, d.eventArgs = int(at[contextHead](d.context).events), [...]uintptr{d.context, addressOf(&d.event)}
	if err := unix.SetNonblock(d.EventFD, true); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	d.domain, err = create(lib.newDomain, d.context)
	return err
}

// Close closes the device, once all that was made on it is closed.
func (d *Device) Close() error {
	return errors.Join(free(lib.freeDomain, &d.domain), free(lib.close, &d.context))
}

// A Port is one of a device's links.
type Port struct {
	Number       int
	Active       bool
	Ethernet     bool
	NeedsGID     bool // a LID is not enough to address it
	LID          uint16
	MTU          int // as the header numbers them: 1 for 256 bytes, up to 5 for 4096
	MessageBytes int
	Speed        int // in Mbit/s

	gids, keys int
}

// What the codes of active_width and active_speed stand for: lanes, and the Mbit/s of each.
var (
	lanes     = map[uint8]int{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneSpeed = map[uint8]int{1: 2500, 2: 5000, 4: 10000, 8: 10000, 16: 14000, 32: 25000, 64: 50000, 128: 100000}
)

// Ports returns the device's ports.
func (d *Device) Ports() ([]Port, error) {
	ports := make([]Port, d.ports)
	for i := range ports {
		var a portAttributes
		if err := call(lib.queryPort, d.context, uintptr(i+1), uintptr(unsafe.Pointer(&a))); err != nil {
			return nil, err
		}
		ethernet := a.link == linkEthernet
		ports[i] = Port{
			Number: i + 1, Active: a.state == portActive, Ethernet: ethernet, NeedsGID: ethernet || a.flags&portNeedsGID != 0,
			LID: a.lid, MTU: int(a.mtu), MessageBytes: int(a.messageBytes), gids: int(a.gids), keys: int(a.keys),
			Speed: lanes[a.width] * laneSpeed[a.speed],
		}
	}
	return ports, nil
}

// maxGIDIndex is the last entry of a port's table that a path can name.
const maxGIDIndex = 255

// A GID is one of a port's global addresses.
type GID struct {
	Index  int
	Addr   netip.Addr // always 16 bytes
	RoCEv2 bool
}

// GIDs returns the entries of a port's table that are in use.
func (d *Device) GIDs(port Port) (gids []GID) {
	for i := range min(port.gids, maxGIDIndex+1) {
		var raw [16]byte
		err := call(lib.queryGID, d.context, uintptr(port.Number), uintptr(i), uintptr(unsafe.Pointer(&raw)))
		if err != nil || [8]byte(raw[8:]) == [8]byte{} {
			continue
		}
		// Older libraries have no call for the type.
		kind, _ := os.ReadFile(fmt.Sprintf("%s/ports/%d/gid_attrs/types/%d", d.Sysfs, port.Number, i))
		gids = append(gids, GID{Index: i, Addr: netip.AddrFrom16(raw), RoCEv2: strings.Contains(string(kind), "v2")})
	}
	return gids
}

// FullMember is the bit of a partition key without which a port can talk only to those that have it.
const FullMember = 0x8000

// A Partition is an entry of a port's table of partition keys.
type Partition struct {
	Index int
	Key   uint16
}

// Partitions returns the entries of a port's table that are in use.
func (d *Device) Partitions(port Port) (partitions []Partition) {
	for i := range port.keys {
		var raw [2]byte
		err := call(lib.queryKey, d.context, uintptr(port.Number), uintptr(i), uintptr(unsafe.Pointer(&raw)))
		if key := binary.BigEndian.Uint16(raw[:]); err == nil && key&^FullMember != 0 {
			partitions = append(partitions, Partition{i, key})
		}
	}
	return partitions
}

// A Region is memory that the device may access.
type Region struct {
	LocalKey, RemoteKey uint32
	handle              uintptr
}

// Register pins memory, which requests then name by its addresses.
func (d *Device) Register(address uintptr, bytes, access int) (Region, error) {
	// Only the newer call takes optional flags, and it drops those that the kernel does not know.
	if access&Relaxed != 0 && lib.registerAt.Found() {
		return newRegion(create(lib.registerAt, d.domain, address, uintptr(bytes), address, uintptr(access)))
	}
	return newRegion(create(lib.register, d.domain, address, uintptr(bytes), uintptr(access&^Relaxed)))
}

// RegisterDMABuf pins part of a dma-buf, which requests then name by its offsets.
func (d *Device) RegisterDMABuf(file *os.File, offset, bytes, access int) (Region, error) {
	if !lib.registerDMABuf.Found() {
		return Region{}, fmt.Errorf("%w: libibverbs is too old for dma-buf", errors.ErrUnsupported)
	}
	return newRegion(create(lib.registerDMABuf, d.domain, uintptr(offset), uintptr(bytes), uintptr(offset), file.Fd(), uintptr(access)))
}

func newRegion(handle uintptr, err error) (Region, error) {
	if err != nil {
		return Region{}, err
	}
	head := at[regionHead](handle)
	return Region{LocalKey: head.localKey, RemoteKey: head.remoteKey, handle: handle}, nil
}

// Close unpins the memory. It may be repeated.
func (r *Region) Close() error { return free(lib.deregister, &r.handle) }
