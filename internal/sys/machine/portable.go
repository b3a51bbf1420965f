//go:build !linux || gex_portable

package machine

import (
	"crypto/rand"
	"math"
	"os"
	"runtime"
	"sync"
)

// Portable reports whether this build has the portable twins, with which a job stays inside one process.
const Portable = true

// HostID returns this process's, which no other has, since no other can share its memory.
var HostID = sync.OnceValue(func() Host {
	name, _ := os.Hostname()
	return Host(name + "//" + rand.Text())
})

// Self returns this process.
func Self() Process { return Process{ID: os.Getpid()} }

// Kill does nothing, since no other process has this one's memory.
func (Process) Kill() {}

// CPUs numbers the CPUs that this process may run on.
func CPUs() []int {
	cpus := make([]int, runtime.NumCPU())
	for i := range cpus {
		cpus[i] = i
	}
	return cpus
}

// CPUQuota returns 0, for no limit.
func CPUQuota() float64 { return 0 }

// MoveThread leaves the thread where the system has put it.
func MoveThread(int) {}

// FreeDescriptors knows of no limit.
func FreeDescriptors() int { return math.MaxInt }

// A Reserve holds nothing, since ranks in one process need no descriptors to serve one another.
type Reserve struct{}

// Fill reports success.
func (*Reserve) Fill(int) bool { return true }

// Release does nothing.
func (*Reserve) Release() {}

// Close does nothing.
func (*Reserve) Close() {}
