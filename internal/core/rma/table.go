// Package rma keeps a rank's table of segments and moves data between them.
//
// Every access first resolves its address to a [SegmentDesc], which says how big the segment is and whether this process
// can reach its memory. If it can, the access is a load, store or copy. If not, it is a message that the owner
// serves, checking the bounds again, or RDMA if it is a put or get and the segment is registered.
// A bad access is refused before any memory changes.
//
// Device memory that this process has, or can import, is reached by its driver's copy. Other device memory is reached
// through proxy operations, in chunks that pass through pinned memory. No driver is called under the progress lock.
package rma

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

// Neighbours is the capability of a conduit whose peers can map one another's memory.
type Neighbours interface {
	// Doorbell returns the doorbell of a rank that can map this one's memory, or nil for any other.
	Doorbell(rank int) *doorbell.Doorbell
	// Fetch calls Offer on such a rank.
	Fetch(rank int, number uint32) (info uint64, note []byte, fd int, err error)
}

const recentDescs = 1 << 12

// SegmentTable is one rank's table.
type SegmentTable struct {
	// recent is a direct-mapped cache of descriptors, changed only under mu. With a meter it stays empty, which sends
	// every access down the general path, to be counted.
	recent [recentDescs]atomic.Pointer[SegmentDesc]

	Engine        *engine.Engine
	tag           tag
	own           SegmentID // with no number
	race          race.Domain
	neighbours    Neighbours
	sharedProcess bool // the job lies within this process

	// Staying returns the other ranks that are not known to have died, or begun to close their clients.
	Staying func() []int

	// RDMA is nil, or the conduit with which segments are registered. It is set before the first is made.
	RDMA conduit.RDMA
	// Unregistered, if not nil, hears why that conduit has refused a segment.
	Unregistered func(bytes int, why error)

	DeviceCopies, Staged engine.Tally

	// adopting is shared while a segment is registered but not in the table, so that Close leaves none to outlive RDMA.
	adopting sync.RWMutex

	mu        sync.RWMutex
	descs     map[SegmentID]*SegmentDesc // of own segments, and of those learned
	learning  map[SegmentID]*lookup
	closed    bool
	unmapped  atomic.Bool                 // some segment has siblings
	byAddress atomic.Pointer[addressTree] // own shared segments
	nearby    atomic.Pointer[addressTree] // the neighbours' that are mapped

	// PerKind holds an io.Closer for any *mk.Kind that has had a segment. It is closed when the kind or the table
	// is, by which time those segments are gone.
	PerKind sync.Map

	deviceWords sync.Mutex // held while a word of device memory is updated by copies

	spareBatches sync.Pool

	scratch   scratch
	stranded  atomic.Int64 // waits: see desertion
	streams   streams
	gpus      gpus
	accounts  accounts
	kinds     kinds
	tickets   tickets
	proxy     proxyServer
	pipelines pipelines
	resumed   map[int]*packetRun // by sender; under the progress lock
	run       packetRun          // likewise
}

// Init readies a table, and makes e serve other ranks' accesses to it.
func (st *SegmentTable) Init(e *engine.Engine, neighbours Neighbours) {
	st.mu.Lock() // Offer may already be running
	defer st.mu.Unlock()
	st.Engine, st.race, st.neighbours = e, e.Race, neighbours
	st.own = st.tag.segmentID(e.Rank, 0)
	st.descs = map[SegmentID]*SegmentDesc{}
	st.learning = map[SegmentID]*lookup{}
	st.resumed = map[int]*packetRun{}
	st.pipelines.slots = make(chan struct{}, maxPipelines)
	st.kinds.used.Store(new([]*mk.Kind))
	st.tickets.weights = map[int]int{}
	st.proxy.gathering, st.proxy.weights = map[askersTicket]*proxyOp{}, map[int]int{}
	st.proxy.calls = make(chan struct{}, maxDeviceCalls)
	st.gpus.own, st.gpus.ranks = map[*mk.Kind]*gpuUse{}, map[words.GPUID]map[int]int{}
	st.streams.init()
	e.Serve(wire.Word, st.serveWord)
	e.Serve(wire.GPU, st.serveGPU)
	e.Serve(wire.Stranded, st.serveStranded)
	e.Serve(wire.Describe, st.serveDescribe)
	e.Serve(wire.Revoke, st.serveRevoke)
	e.Serve(wire.Put, st.servePut)
	e.Serve(wire.Get, st.serveGet)
	e.Serve(wire.Move, st.serveMove)
	e.Serve(wire.Atomic, st.serveAtomic)
	e.Serve(wire.Long, st.serveLong)
	e.Serve(wire.Packet, st.servePacket)
	e.Serve(wire.Proxy, st.serveProxyOp)
	e.Serve(wire.ProxyResult, st.serveProxyResult)
	e.OnFailure(st.forgetRank)
}

// Close frees every segment and mapping, and reports a batch that was left unfinished. The engine has stopped.
func (st *SegmentTable) Close() (err error) {
	st.mu.Lock()
	st.closed = true
	countLive(st.tag, -1)
	var descs []*SegmentDesc
	for _, desc := range st.descs {
		descs = append(descs, desc)
		st.remove(desc)
	}
	st.byAddress.Store(nil)
	st.mu.Unlock()
	st.Engine.Ring()
	st.proxy.finish()
	st.adopting.Lock()
	st.RDMA = nil
	st.adopting.Unlock()
	for _, desc := range descs {
		err = cmp.Or(err, desc.release())
	}
	return errors.Join(err, st.closeScratch(), st.letGoOfKinds(), st.accounts.audit())
}
