// Package machine tells a process what it may use of its host: CPUs and memory, with the limits of its cgroups.
//
// Every rank calls it while starting, so each answer costs a few small reads, and the cgroup's directories are looked
// up once. Nothing here fails: a limit that cannot be read counts as absent.
package machine

import (
	"errors"
	"os"
	"strings"
	"syscall"
)

// OutOfDescriptors reports whether an error says that this process, or its host, has none left.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// A Host is equal in processes of one user that share a running kernel and a network namespace, and so can try to
// reach one another on abstract Unix sockets. It reads KERNEL/NAMESPACE/USER.
type Host string

// Kernel returns the part that is equal in processes that share CPUs, whatever their containers.
func (h Host) Kernel() string {
	boot, _, _ := strings.Cut(string(h), "/")
	return boot
}

// Machine returns NAME/KERNEL for this process's own Host. It is equal in the ranks that count as one host's, whatever
// user, name or address has led to them.
func (h Host) Machine() string {
	name, _ := os.Hostname()
	return name + "/" + h.Kernel()
}

// Network returns the part that is equal in processes with one loopback interface.
func (h Host) Network() string { return string(h[:max(strings.LastIndex(string(h), "/"), 0)]) }

// A Process names one on this host for good, although its id may be used again.
type Process struct {
	ID        int
	Namespace string // of the id
	Started   string
}
