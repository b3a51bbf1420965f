package machine

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var foundCgroups atomic.Pointer[cgroups]

// ownCgroups remembers only what it could read: a process may be out of descriptors for a while.
func ownCgroups() cgroups {
	if found := foundCgroups.Load(); found != nil {
		return *found
	}
	membership, mountinfo := readText("/proc/self/cgroup"), readText("/proc/self/mountinfo")
	found := findCgroups(membership, mountinfo)
	if membership != "" && mountinfo != "" {
		foundCgroups.Store(&found)
	}
	return found
}

// AvailableMemory returns how much more memory this process can commit without swapping or being killed, and what
// sets that limit, in words for an error message. File cache that the kernel can reclaim counts as free.
func AvailableMemory() (bytes int64, limitedBy string) {
	return availableMemory(readText("/proc/meminfo"), ownCgroups().memory)
}

func availableMemory(meminfo string, group cgroup) (bytes int64, limitedBy string) {
	bytes, limitedBy = math.MaxInt64, "the host's free memory"
	var info unix.Sysinfo_t
	if kib, ok := lookUp(meminfo, "MemAvailable:"); ok {
		bytes = kib << 10
	} else if unix.Sysinfo(&info) == nil {
		bytes = int64(info.Freeram+info.Bufferram) * int64(info.Unit)
	}
	if headroom, limit, dir := group.memoryHeadroom(); headroom < bytes {
		return headroom, fmt.Sprintf("the limit of %d bytes on cgroup %s", limit, dir)
	}
	return bytes, limitedBy
}

// TotalMemory returns the bytes of memory in this host.
func TotalMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt64
	}
	return int64(info.Totalram) * int64(info.Unit)
}

// Stat returns the fields of a process's stat file from its state on, or none if it is gone. id may be "self".
func Stat(id any) []string {
	// "pid (name) state parent group session tty foreground flags ...", where the name may hold anything.
	stat := readText(fmt.Sprintf("/proc/%v/stat", id))
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

// readText returns a small file's contents without the white space around them, or "" if it cannot be read.
func readText(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// readNumber returns the number that a file holds. The kernel's words for no limit, "max" and -1, are not numbers.
func readNumber(path string) (n int64, ok bool) { return parseNumber(readText(path)) }

func parseNumber(s string) (n int64, ok bool) {
	u, err := strconv.ParseUint(s, 10, 63)
	return int64(u), err == nil
}

// lookUp returns the number after key in a table with one "key number [unit]" to a line.
func lookUp(table, key string) (n int64, ok bool) {
	for line := range strings.Lines(table) {
		if rest, found := strings.CutPrefix(line, key+" "); found {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return parseNumber(number)
		}
	}
	return 0, false
}
