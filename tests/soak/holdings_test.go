package soak

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk/emu"
)

const (
	periods = 12
	window  = 3 // samples
)

// measures lists what is sampled, and by how much it may end above its early level.
var measures = [...]struct {
	name  string
	slack int
}{
	{"heap KiB", 512},
	{"resident KiB", 8 << 10},
	{"mappings", 256}, // those of closed regions merge or not, by where they happen to lie
	{"shared mappings", 0},
	{"descriptors", 0},
	{"goroutines", 1},
	{"device objects", 0},
}

type holdings [len(measures)]int

func (h holdings) String() string {
	var parts []string
	for i, m := range measures {
		parts = append(parts, fmt.Sprintf("%s %d", m.name, h[i]))
	}
	return strings.Join(parts, ", ")
}

func (r *rank) holdings() holdings {
	runtime.GC() // the second, below, empties the pools
	debug.FreeOSMemory()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	var size, resident int
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &size, &resident))
	maps, device := must(os.ReadFile("/proc/self/maps")), must(emu.UsageOf(r.device))
	if race.Enabled {
		resident = 0 // the detector's own memory is never given back
	}
	return holdings{
		int(heap.HeapAlloc >> 10), resident * os.Getpagesize() >> 10,
		bytes.Count(maps, []byte("\n")), bytes.Count(maps, []byte("memfd:")),
		len(must(os.ReadDir("/proc/self/fd"))), runtime.NumGoroutine(),
		device.DeviceBytes>>10 + device.Streams + device.Events + device.Holds + device.Exports + device.Imports,
	}
}

// compare holds the median of the last window against that of an early one, which follows the growth of buffers.
func compare(samples []holdings) (report string, grown []string) {
	var parts []string
	for i, m := range measures {
		median := func(from int) int {
			var values []int
			for _, sample := range samples[from : from+window] {
				values = append(values, sample[i])
			}
			slices.Sort(values)
			return values[window/2]
		}
		early, last := median(1), median(periods-window)
		parts = append(parts, fmt.Sprintf("%s %d to %d", m.name, early, last))
		if last > early+m.slack {
			grown = append(grown, parts[i])
		}
	}
	return strings.Join(parts, ", "), grown
}
