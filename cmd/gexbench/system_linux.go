package main

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime returns the CPU time that all threads of this process have used.
func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // fails only for a bad clock or address
	return time.Duration(now.Nano())
}

// hostMemory returns the bytes of memory in this host.
func hostMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt
	}
	return int(info.Totalram) * int(info.Unit)
}
