// Package shm makes and maps the memory that ranks share. On Linux a region is a sealed memfd, which has no name in any
// file system and vanishes with its last user. Elsewhere, and under the build tag gex_portable, it is plain memory that
// only the ranks of one process share: see portable.go.
//
// Invariants:
//   - A region's file can neither shrink nor grow, so no peer can make an access raise SIGBUS.
//   - Create has taken all of a region's memory when it returns. Running short is an error there, not a signal later.
//   - A region's addresses stay readable and writable while the *Region or its *Lease is reachable, even after Close.
//     Then they are unmapped, and nothing else is mapped there.
//   - Only Close gives a region back. One that is dropped without it stays mapped, since slices may point into it.
package shm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/raw"
)

// MaxSize is the most bytes in a region: half the address space of an amd64 process.
const MaxSize = 1 << 46

var (
	pageSize  = os.Getpagesize()
	hugePages = sync.OnceValue(machine.ReadHugePages)
)

// A Region is one mapping of shared memory. Its methods may be called from many goroutines.
type Region struct {
	pages
	size   int
	fd     atomic.Int32
	closed atomic.Bool
	lease  atomic.Pointer[Lease]
}

// pages is a range of addresses: whole pages, at least one.
type pages struct {
	base   unsafe.Pointer
	length int
}

// Create makes a zeroed region and commits its memory. The name shows in /proc/PID/maps.
func Create(name string, size int) (*Region, error) {
	return create(name, size, hostMemory)
}

func create(name string, size int, memory gauge) (*Region, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	if size >= minStep { // so that a hopeless size is told as such, and not as a lack of addresses
		if _, _, err := memory.admit(size, 0); err != nil {
			return nil, err
		}
	}
	r, err := newRegion(name, size)
	if err != nil {
		return nil, err
	}
	if err := r.commit(memory); err != nil {
		r.CloseFD()
		r.unmap()
		return nil, err
	}
	return r, nil
}

// CreateSparse makes a zeroed region whose pages take memory only once they are touched.
func CreateSparse(name string, size int) (*Region, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	r, err := newRegion(name, size)
	if err != nil {
		return nil, err
	}
	r.keepSparse()
	return r, nil
}

func checkSize(size int) error {
	if size < 0 || size > MaxSize {
		return fmt.Errorf("cannot have %d bytes of shared memory: the size must be from 0 to %d", size, MaxSize)
	}
	return nil
}

// freshPages has mapAt map room for size bytes, at addresses that no region has had.
func freshPages(size int, mapAt mapper) (p pages, err error) {
	p.length = raw.RoundUp(max(size, 1), pageSize)
	closedRegions.makeRoom()
	if p.base, err = mapFresh(p.length, mapAt); errors.Is(err, syscall.ENOMEM) && closedRegions.empty() {
		p.base, err = mapFresh(p.length, mapAt)
	}
	return p, err
}

// regionOn returns a region of the leased pages, which takes over the descriptor fd unless that is -1.
func regionOn(lease *Lease, size, fd int) *Region {
	r := &Region{pages: lease.pages, size: size}
	r.fd.Store(int32(fd))
	r.lease.Store(lease)
	return r
}

// Lease returns what keeps the addresses mapped, or nil after Disown.
func (r *Region) Lease() *Lease { return r.lease.Load() }

// Disown is for a closed region that the program may keep reachable for long. From now on only its Lease counts.
func (r *Region) Disown() {
	if r.closed.Load() {
		r.lease.Store(nil)
	}
}

// Base returns the address of the first byte. It is never nil, and Close does not change it.
func (r *Region) Base() unsafe.Pointer { return r.base }

// Len returns the size in bytes.
func (r *Region) Len() int { return r.size }

// FD returns the descriptor to send to peers, or -1 after Map or Close. Whoever uses it must keep Close from running
// meanwhile: the number could come to mean another file.
func (r *Region) FD() int { return int(r.fd.Load()) }

// CloseFD gives up the descriptor, once no more peers need it. It may be repeated.
func (r *Region) CloseFD() {
	if fd := r.fd.Swap(-1); fd >= 0 {
		CloseFD(int(fd))
	}
}

// Close lets go of the shared memory, which the host gets back once every rank has done so. Loads and stores that
// race with Close or follow it reach no other region's memory, and on Linux blank pages. It may be repeated.
func (r *Region) Close() {
	lease := r.Lease()
	if r.closed.Swap(true) {
		return
	}
	r.CloseFD()
	lease.release()
}

// retire gives back the pages' memory and keeps their addresses for a while.
func (l *Lease) retire() {
	// A failed MAP_FIXED may leave a hole for others to map into. Such a range is not ours to unmap any more.
	if l.cover() == nil {
		closedRegions.add(l)
	}
}
