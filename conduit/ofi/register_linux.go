package ofi

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

// registry is the segments that are open to transfers.
type registry struct {
	segments map[uint64]*registration // by number
	onHost   []*registration          // by address
	numbers  uint64
	adding   sync.Mutex     // taken before the endpoint's lock
	pinning  sync.WaitGroup // the goroutines of regionOf
}

// registration implements conduit.Registration.
type registration struct {
	endpoint *endpoint
	number   uint64
	memory   libfabric.Memory
	region   *libfabric.Region // nil until an epoch needs it
	pinning  bool
	refusal  error // of the latest pinning, until it is reported
	users    int   // this rank's transfers
	closed   bool
	unused   chan struct{} // closed by the last user, once closed is set
}

// Register implements conduit.RDMA.
func (c *endpoint) Register(memory conduit.Memory) (_ conduit.Registration, err error) {
	r := &registration{endpoint: c, unused: make(chan struct{})}
	if r.memory = (libfabric.Memory{Address: uintptr(raw.Data(memory.Host))}); memory.Host == nil {
		if r.memory, err = c.expose(memory); err != nil {
			return nil, err
		}
	}
	r.memory.Bytes, r.memory.Remote = memory.Bytes, true
	all := &c.rma.registry
	all.adding.Lock()
	defer all.adding.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.pin(r); err != nil {
		return nil, err
	}
	if all.numbers++; all.segments == nil {
		all.segments = map[uint64]*registration{}
	}
	if r.number, all.segments[all.numbers] = all.numbers, r; memory.Host != nil {
		all.onHost = slices.Insert(all.onHost, all.after(r.memory.Address), r)
	}
	return r, nil
}

// pin makes a segment's region, while messages go on. The caller also holds adding.
func (c *endpoint) pin(r *registration) error {
	m := &c.rma
	c.awaitClosed()
	if err := c.openRMA(); err != nil {
		return err
	}
	port := m.port
	m.borrower.Lock()
	m.lent = true
	c.mu.Unlock()
	region, err := c.register(port, r)
	m.borrower.Unlock()
	c.mu.Lock()
	if m.lent = false; m.port == port { // or an epoch has begun
		r.region = region
	}
	c.Wake() // for the transfers that have waited
	return err
}

// register needs no lock but the port's user's.
func (c *endpoint) register(port *libfabric.Port, r *registration) (*libfabric.Region, error) {
	region, err := port.Register(r.memory)
	if err != nil {
		return nil, fmt.Errorf("%v does not register %d bytes, which may count against ulimit -l: %w", c.offer, r.memory.Bytes, err)
	}
	return region, nil
}

// owners has the classes whose addresses libfabric understands. Those of emu are the host's.
var owners = map[string]int{"cuda": libfabric.CUDA, "hip": libfabric.ROCm, "emu": libfabric.System}

// expose describes a device's memory by its address, from which a provider gets a dma-buf if it wants one. It needs no lock.
func (c *endpoint) expose(memory conduit.Memory) (m libfabric.Memory, err error) {
	class := memory.Kind.Class()
	owner, known := owners[class]
	if !c.offer.DeviceMemory {
		return m, fmt.Errorf("libfabric's %v lacks FI_HMEM, so it cannot reach a device", c.offer)
	} else if !known {
		return m, fmt.Errorf("ofi cannot show the memory of class %s to libfabric", class)
	}
	if _, err := fmt.Sscanf(strings.TrimPrefix(memory.Kind.String(), class), ":%d", &m.Device); err != nil {
		return m, fmt.Errorf("finding the number of %v: %w", memory.Kind, err)
	}
	x, err := memory.Expose()
	if err != nil {
		return m, err
	}
	if x.DMABuf != nil {
		err = x.DMABuf.Close()
	}
	if m.Address, m.Owner = x.Addr, owner; x.Addr == 0 {
		err = errors.New("its class gave no address")
	}
	return m, err
}

// regionOf returns a segment's region in this epoch, or nil while that is being made.
func (c *endpoint) regionOf(r *registration) (_ *libfabric.Region, err error) {
	if r.region != nil || r.pinning {
		return r.region, nil
	}
	if err, r.refusal = r.refusal, nil; err != nil {
		return nil, err
	}
	all := &c.rma.registry
	r.pinning = true
	all.pinning.Go(func() {
		all.adding.Lock()
		defer all.adding.Unlock()
		c.mu.Lock()
		defer c.mu.Unlock()
		if all.segments[r.number] == r { // or it has been closed
			r.refusal = c.pin(r)
		}
		r.pinning = false
		c.Wake()
	})
	return nil, nil
}

// after returns the place of the first segment on the host that begins beyond an address.
func (all *registry) after(address uintptr) int {
	return sort.Search(len(all.onHost), func(i int) bool { return all.onHost[i].memory.Address > address })
}

// holding returns a segment in which b lies, or nil.
func (all *registry) holding(b []byte) *registration {
	start := uintptr(raw.Data(b))
	if i := all.after(start); i > 0 {
		if r := all.onHost[i-1]; start+uintptr(len(b)) <= r.memory.Address+uintptr(r.memory.Bytes) {
			return r
		}
	}
	return nil
}

// Remote returns the segment's number, for which a peer is given each epoch's key.
func (r *registration) Remote() (addr, key uint64) { return 0, r.number }

func (r *registration) Close() error {
	c := r.endpoint
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.closed {
		return nil
	}
	r.closed = true
	c.rma.onHost = slices.DeleteFunc(c.rma.onHost, func(other *registration) bool { return other == r })
	used := r.users > 0
	if c.mu.Unlock(); used {
		<-r.unused
	}
	c.rma.adding.Lock() // so the port is not lent
	defer c.rma.adding.Unlock()
	c.mu.Lock()
	c.awaitClosed()
	delete(c.rma.segments, r.number)
	return r.region.Close()
}
