package launcher

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gogex/gogex/cmd/gexrun/internal/hostfile"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/core/settings"
)

// place gives each host a block of ranks, and leaves out the hosts that get none. It returns none if mpirun
// is to choose them.
func place(opts *options) ([]spawn.Host, error) {
	self, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	list, source, err := opts.namedHosts()
	if list == nil && opts.allocation != nil {
		list, source = opts.allocation.Hosts(opts.ranks, opts.hosts), "the allocation"
	} else if opts.batch != nil {
		list, source = opts.batch.hosts, opts.batch.String()
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", source, err)
	case list == nil && opts.spawner == spawn.SSH:
		return nil, errors.New("-spawner ssh: name the hosts with -H or -hostfile")
	case list == nil && opts.spawner == spawn.MPI && opts.hosts > 0:
		return nil, errors.New("-N with -spawner mpi needs -H or -hostfile, as mpirun otherwise chooses the hosts")
	case list == nil && opts.spawner == spawn.MPI:
		return nil, nil
	case list == nil && opts.hosts > 1:
		return nil, fmt.Errorf("-N %d: the job has 1 host, this one; name others with -H or -hostfile", opts.hosts)
	case list == nil:
		return []spawn.Host{{Name: self, Count: opts.ranks}}, nil
	case opts.hosts > len(list):
		return nil, fmt.Errorf("-N %d: %s names only %d", opts.hosts, source, len(list))
	case opts.hosts > 0:
		list, source = list[:opts.hosts], fmt.Sprintf("%s with -N %d", source, opts.hosts)
	}
	if err := share(list, opts.ranks, opts.hosts > 0); err != nil {
		remedy := "add slots, or state none"
		if opts.batch != nil {
			remedy = "submit the job with more slots (in PBS, mpiprocs), name hosts with -H, or give -spawner local"
		}
		return nil, fmt.Errorf("-n %d: %s %w: ask for fewer ranks, %s", opts.ranks, source, err, remedy)
	}
	isHere := func(h hostfile.Host) bool {
		// A port here may be forwarded to another host.
		return h.Port == 0 && (strings.EqualFold(h.Name, self) || slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, h.Name))
	}
	firstHere := slices.IndexFunc(list, isHere)
	for i, h := range list { // all names for this host become the first, or their ranks would share local ranks
		if isHere(h) {
			list[i].Name = list[firstHere].Name
		}
	}
	var hosts []spawn.Host
	first := 0
	for _, h := range hostfile.Merge(slices.DeleteFunc(list, func(h hostfile.Host) bool { return h.Slots == 0 })) {
		here := isHere(h)
		if !here && opts.spawner == spawn.Local {
			return nil, fmt.Errorf("-spawner local cannot start ranks on %s: this host is %s", h.Name, self)
		}
		hosts = append(hosts, spawn.Host{
			Name: h.Name, Port: h.Port, First: first, Count: h.Slots,
			Remote: !here || opts.spawner == spawn.SSH || opts.spawning().UsesTasks(),
		})
		first += h.Slots
	}
	return hosts, nil
}

// namedHosts is listHosts, but reads a file only once, as it may be a pipe.
func (o *options) namedHosts() (list []hostfile.Host, source string, err error) {
	if o.named == nil {
		o.named, o.namedBy, err = listHosts(o)
	}
	return o.named, o.namedBy, err
}

// listHosts returns the hosts that the user has named, if any, and where. Either all have slots or none has, and
// only gasnetrun's variables can repeat a name.
func listHosts(opts *options) (list []hostfile.Host, source string, err error) {
	read := func(name string, parse func(string) ([]hostfile.Host, error)) bool {
		value := strings.TrimSpace(os.Getenv(name))
		if value != "" {
			source = name
			list, err = parse(value)
		}
		return value != ""
	}
	switch {
	case opts.hostList != nil:
		source, list = "-H", opts.hostList
	case opts.hostFile != "":
		source = "-hostfile"
		list, err = hostfile.Read(opts.hostFile)
	case opts.spawner == spawn.Local:
	case read(settings.Hostfile, hostfile.Read):
	case read("GASNET_SSH_NODEFILE", hostfile.Read), read("GASNET_SSH_SERVERS", hostfile.ParseList), read("GASNET_NODEFILE", hostfile.Read):
		keep := strings.ToLower(strings.TrimSpace(os.Getenv("GASNET_SSH_KEEPDUP")))
		if yes, _ := strconv.ParseBool(keep); !yes && keep != "y" && keep != "yes" {
			list = hostfile.Distinct(list)
		}
		if !slices.ContainsFunc(list, func(h hostfile.Host) bool { return h.Slots > 0 }) {
			return list, source, err // a repeated name is a larger share, and no limit
		}
	}
	return hostfile.Merge(list), source, err
}

// share replaces each entry's slots with its number of ranks. Stated slots fill in order, unless every host must
// be used.
func share(list []hostfile.Host, ranks int, useAll bool) error {
	stated, total := list[0].Slots > 0, 0
	for i := range list {
		if !stated {
			list[i].Slots = ranks
		}
		total += list[i].Slots
	}
	if total < ranks {
		return fmt.Errorf("has too few slots, %d", total)
	}
	if stated && !useAll {
		for i := range list {
			list[i].Slots = min(list[i].Slots, ranks)
			ranks -= list[i].Slots
		}
		return nil
	}
	// Deal the ranks out like cards, passing over hosts that are full.
	counts, open := make([]int, len(list)), make([]int, len(list))
	for i := range open {
		open[i] = i
	}
	for ranks > 0 {
		for _, i := range open[:min(len(open), ranks)] {
			counts[i]++
			ranks--
		}
		open = slices.DeleteFunc(open, func(i int) bool { return counts[i] == list[i].Slots })
	}
	for i := range list {
		list[i].Slots = counts[i]
	}
	return nil
}
