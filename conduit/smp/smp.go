// Package smp is the conduit between ranks that share memory. Package gex imports it, which registers it.
//
// The lowest rank of a host makes one sealed memfd and hands it to the others over an abstract Unix socket, so
// nothing is left behind however the job ends. It holds a lock-free ring for each sender, receiver and lane. The
// same sockets hand over segments. On systems other than Linux, only ranks in one process share memory.
package smp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
)

func init() {
	conduit.Register(&conduit.Provider{Name: "smp", Preference: 300, OpenShared: open})
}

// endpoint implements conduit.SharedMemory.
type endpoint struct {
	job        *conduit.Job
	host       conduit.Host
	server     *server
	settle     sync.Once
	attached   chan struct{} // closed when the first attach ends; publishes the next two
	shared     *shm.Region   // what to hand to the others
	sharedRing int

	region *shm.Region
	layout layout
	ranks  []int   // the neighbours, by slot
	slots  []int32 // by rank; -1 for one that is no neighbour
	slot   int
	box    *mailbox

	senders  [][2]sender // by slot and lane
	backlogs atomic.Int32

	// Only Poll uses these.
	receivers []*receiver // by bit of the mailbox's bitmap; nil before first contact
	watched   []*receiver
	adopted   []uint64 // the bits of those that are watched
	contacts  uint64   // the mailbox's count when it was last read
	polls     int      // with many rings watched, since the last sweep
}

// regionKey is what Fetch calls the host's shared memory.
const regionKey = 0

func open(job *conduit.Job, host conduit.Host) (_ conduit.SharedMemory, err error) {
	c := &endpoint{job: job, host: host, attached: make(chan struct{})}
	if c.server, err = listen(job, c.offer); err != nil {
		return nil, fmt.Errorf("smp: %w", err)
	}
	return c, nil
}

// Card is equal on ranks that can try to share memory.
func (c *endpoint) Card() []byte {
	sum := sha256.Sum256([]byte(machine.HostID()))
	return sum[:16]
}

// Connect shares memory with the ranks that seem to be on this host. One for which that fails goes on alone.
func (c *endpoint) Connect(_ context.Context, cards [][]byte) error {
	me := c.job.Rank
	var ranks []int
	for rank, card := range cards {
		if bytes.Equal(card, cards[me]) {
			ranks = append(ranks, rank)
		} else if c.job.Named {
			return fmt.Errorf("the smp conduit needs one host, user and network namespace, and ranks %d and %d differ; "+
				"leave the conduit at auto", me, rank)
		}
	}
	err := c.attach(ranks)
	if err == nil || len(ranks) == 1 || c.job.Named {
		return err
	}
	fmt.Fprintf(os.Stderr, "gex: rank %d will use the network on its own host: %v\n", me, err)
	return c.attach([]int{me})
}

var errApart = errors.New("they share no memory")

// Reaches implements conduit.Endpoint.
func (c *endpoint) Reaches(peer int) error {
	if c.slots[peer] < 0 {
		return errApart
	}
	return nil
}

// attach makes or maps the memory of the given ranks, this one among them. The lowest one's ring size holds for all.
func (c *endpoint) attach(ranks []int) (err error) {
	defer c.settle.Do(func() {
		if c.shared = c.region; c.slot != 0 {
			c.shared = nil
		}
		c.sharedRing = c.layout.ringSize
		close(c.attached)
	})
	c.ranks, c.slots = ranks, slices.Repeat([]int32{-1}, c.job.Size)
	for slot, rank := range ranks {
		c.slots[rank] = int32(slot)
	}
	c.slot = int(c.slots[c.job.Rank])
	c.layout = layout{ranks: len(ranks), ringSize: c.job.Settings.Int("GEX_SMP_RING_SIZE")}
	if commons := c.host.CommonsSize(len(ranks)); c.slot == 0 {
		if c.layout.ringSize == 0 {
			c.layout.ringSize = defaultRingSize(len(ranks))
		}
		c.region, err = shm.CreateSparse("gex-smp", c.layout.commonsOffset()+commons)
	} else {
		c.region, err = c.mapRegion(commons)
	}
	if err != nil {
		return fmt.Errorf("smp: sharing memory with rank %d: %w", ranks[0], err)
	}
	c.layout.base = c.region.Base()
	c.box = c.layout.mailbox(c.slot)
	c.server.box.Store(c.box)
	c.senders = make([][2]sender, len(ranks))
	c.receivers = make([]*receiver, 2*len(ranks))
	c.adopted = make([]uint64, c.layout.bitmapWords())
	return nil
}

func (c *endpoint) mapRegion(commons int) (*shm.Region, error) {
	ringSize, _, fd, err := c.Fetch(c.ranks[0], regionKey)
	if err != nil {
		return nil, err
	}
	if fd < 0 {
		return nil, errors.New("it could not make the memory")
	}
	c.layout.ringSize = int(ringSize)
	return shm.Map(fd, c.layout.commonsOffset()+commons)
}

func (c *endpoint) offer(peer int, key uint64, share func(fd int)) (info uint64, note []byte) {
	if key != regionKey {
		return c.host.Offer(peer, key, share)
	}
	if <-c.attached; c.shared != nil {
		share(c.shared.FD())
	}
	return uint64(c.sharedRing), nil
}

// Fetch implements conduit.SharedMemory.
func (c *endpoint) Fetch(peer int, key uint64) (info uint64, note []byte, fd int, err error) {
	return fetch(c.job, peer, key, func() syscall.Errno {
		if c.slots[peer] < 0 || c.box == nil {
			return 0
		}
		return syscall.Errno(c.layout.mailbox(int(c.slots[peer])).refusal.Load())
	})
}

// Commons implements conduit.SharedMemory.
func (c *endpoint) Commons() []byte {
	return raw.At(unsafe.Add(c.layout.base, c.layout.commonsOffset()), c.region.Len()-c.layout.commonsOffset())
}

// Piece returns the payload that fits one record, unless the rings are tiny.
func (c *endpoint) Piece() int { return min(max(c.layout.ringSize/4, 4<<10), conduit.MaxPayload) }

// Drop has nothing to do: a ring needs no upkeep.
func (c *endpoint) Drop(int) {}

// Arm asks neighbours to wake this rank.
func (c *endpoint) Arm() { c.box.asleep.Store(1) }

// Sleep blocks until a neighbour or Wake ends it.
func (c *endpoint) Sleep() { doorbell.FutexWait(&c.box.asleep, 1) }

// Disarm undoes Arm.
func (c *endpoint) Disarm() { c.box.asleep.Store(0) }

// Wake ends a Sleep. It rings even if a neighbour has cleared the word, as that one may have died before ringing.
func (c *endpoint) Wake() {
	c.box.asleep.Store(0)
	doorbell.FutexWake(&c.box.asleep)
}

// Close closes the socket and gives up the shared memory.
func (c *endpoint) Close() error {
	c.settle.Do(func() { close(c.attached) })
	err := c.server.close()
	if c.region != nil {
		c.region.Close()
	}
	return err
}

// WithDescriptors implements conduit.SharedMemory.
func (c *endpoint) WithDescriptors(do func()) { c.server.withDescriptors(do) }
