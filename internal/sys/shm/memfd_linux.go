//go:build !gex_portable

package shm

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CrossProcess reports whether other processes can map a region.
const CrossProcess = true

const (
	maxName   = 249 // memfd_create's limit
	sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
)

// A Lease keeps a region's addresses mapped for as long as it is reachable.
type Lease struct{ pages }

func newRegion(name string, size int) (*Region, error) {
	fd, err := newFile(name, size)
	if err != nil {
		return nil, fmt.Errorf("making %d bytes of shared memory: %w", size, err)
	}
	r, err := mapFile(fd, size)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	r.fd.Store(int32(fd))
	return r, nil
}

func newFile(name string, size int) (int, error) {
	fd, err := unix.MemfdCreate(name[:min(len(name), maxName)], unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, explain("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		_ = unix.Close(fd)
		return -1, explain("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals|unix.F_SEAL_SEAL); err != nil {
		_ = unix.Close(fd)
		return -1, explain("sealing", err)
	}
	return fd, nil
}

// Map maps the first size bytes of a peer's region, given its descriptor. It closes fd, whether or not it succeeds.
func Map(fd, size int) (*Region, error) {
	defer func() { _ = unix.Close(fd) }()
	if err := checkSize(size); err != nil {
		return nil, err
	}
	// Seals first: only they make the size that is read next final.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: descriptor %d is not a memfd: %w", size, fd, err)
	}
	if seals&sizeSeals != sizeSeals {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: its size is not sealed (seals %#x)", size, seals)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: fstat: %w", size, err)
	}
	if stat.Size < int64(size) {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: it has only %d", size, stat.Size)
	}
	r, err := mapFile(fd, size)
	if err == nil && stat.Blocks*512 < stat.Size { // it is sparse, and its maker's advice holds only for that one's mapping
		r.keepSparse()
	}
	return r, err
}

func mapFile(fd, size int) (*Region, error) {
	p, err := freshPages(size, func(hint unsafe.Pointer, length int) (unsafe.Pointer, error) {
		if size == 0 {
			return mapAnonymous(hint, length)
		}
		return unix.MmapPtr(fd, 0, hint, uintptr(length), readWrite, unix.MAP_SHARED)
	})
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", size, explain("mmap", err))
	}
	return regionOn(&Lease{p}, size, -1), nil
}

// Dup returns a second descriptor for the same memory.
func Dup(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// CloseFD closes a descriptor that is not going to be mapped.
func CloseFD(fd int) { _ = unix.Close(fd) }

// File returns a copy of the region's descriptor, for another process.
func (r *Region) File(name string) (*os.File, error) {
	fd, err := Dup(r.FD())
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// release ends one region's use of the pages, which are its own.
func (l *Lease) release() { l.retire() }

// cover replaces the pages, in one step, with ones that take no memory until they are touched.
func (p pages) cover() error {
	if p.blank() == nil {
		p.keepSparse()
		return nil
	}
	// Strict overcommit charges for all of an anonymous mapping, but not for a sparse file.
	fd, err := newFile("closed", p.length)
	if err != nil {
		return err
	}
	if _, err = unix.MmapPtr(fd, 0, p.base, uintptr(p.length), readWrite, unix.MAP_SHARED|unix.MAP_FIXED); err == nil {
		p.keepSparse()
	}
	_ = unix.Close(fd)
	return err
}

// explain names a system call that failed and, where a limit is the likely cause, the way out.
func explain(call string, err error) error {
	hint := ""
	switch {
	case errors.Is(err, unix.EMFILE):
		hint = " (each segment holds a descriptor: use fewer, or raise ulimit -n)"
	case errors.Is(err, unix.EFBIG):
		hint = " (raise ulimit -f)"
	case errors.Is(err, unix.ENOMEM) && call == "mmap":
		hint = " (out of addresses or mappings: raise ulimit -v or vm.max_map_count)"
	}
	if errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOSPC) {
		err = errNoMemory
	}
	return fmt.Errorf("%s: %w%s", call, err, hint)
}
