package ofi

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// perSlab is how many buffers are mapped and registered together.
	perSlab = 16
	// shared is the buffers that peers compete for. One that has none may still get one, up to maxBuffers, so that peers
	// which have stopped cannot hold up the rest.
	shared, maxBuffers = 128, 1024
)

// A pool is registered buffers, which are made as they are needed.
type pool struct {
	port  *libfabric.Port
	slabs []slab
	free  []int
	lost  int // those that dropped peers have
}

type slab struct {
	memory []byte
	region *libfabric.Region
}

// fair reports whether a peer that has some of a resource may have more. Its share shrinks as others take theirs.
func fair(has, taken, total int) bool { return has == 0 || 4*has < total-taken }

func (b *pool) taken() int { return len(b.slabs)*perSlab - len(b.free) }

// allows reports whether a peer that has so many buffers may take one.
func (b *pool) allows(has int) bool {
	return b.taken() < maxBuffers && fair(has, b.taken()-b.lost, shared)
}

func (b *pool) grow() error {
	memory, err := unix.Mmap(-1, 0, perSlab*bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("mapping buffers: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // or a write after a fork might move a page from under the adapter
	region, err := b.port.Register(libfabric.Memory{Address: uintptr(raw.Data(memory)), Bytes: len(memory)})
	if err != nil {
		return errors.Join(fmt.Errorf("registering buffers, which count against ulimit -l: %w", err), unix.Munmap(memory))
	}
	for i := range perSlab {
		b.free = append(b.free, len(b.slabs)*perSlab+i)
	}
	b.slabs = append(b.slabs, slab{memory, region})
	return nil
}

func (b *pool) take() (slot int, err error) {
	if len(b.free) == 0 {
		if err := b.grow(); err != nil {
			return 0, err
		}
	}
	slot, b.free = b.free[len(b.free)-1], b.free[:len(b.free)-1]
	return slot, nil
}

func (b *pool) give(slot int) { b.free = append(b.free, slot) }

func (b *pool) bytes(slot int) []byte {
	return b.slabs[slot/perSlab].memory[slot%perSlab*bufferSize:][:bufferSize]
}

// local describes the first bytes of a buffer to the port.
func (b *pool) local(slot, bytes int) libfabric.Local {
	return libfabric.Local{Address: uintptr(raw.Data(b.bytes(slot))), Bytes: bytes, Region: b.slabs[slot/perSlab].region}
}

// unmap empties the pool, once its port is closed.
func (b *pool) unmap() (err error) {
	for _, s := range b.slabs {
		err = errors.Join(err, unix.Munmap(s.memory))
	}
	*b = pool{}
	return err
}
