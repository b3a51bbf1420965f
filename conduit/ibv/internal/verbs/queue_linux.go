package verbs

import (
	"errors"
	"math/bits"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/dl"
)

const (
	// Chain is the most requests that one Post gives the device.
	Chain = 8
	// maxInline is the most that is asked for. Each request of a queue takes room for it.
	maxInline = 216
	// busyDelay is 0.04 ms: how long a sender waits when the receiver has no buffer.
	busyDelay = 4
	// forever is a count of retries. It is only to mean that for a receiver with no buffer, but soft-RoCE takes it so
	// for lost packets too.
	forever, retries = 7, 6
)

// A Queue is a queue pair: one end of a reliable connection, or an endpoint for datagrams.
type Queue struct {
	Number uint32
	Inline int // the most bytes that a request can carry in itself

	handle uintptr
	post   dl.Func
	args   [3]uintptr
	bad    uintptr

	added    int
	requests [Chain]SendRequest
	spans    [Chain]Span
	inline   [Chain][maxInline]byte
}

func (d *Device) newQueue(wanted newQueueAttributes) (q *Queue, err error) {
	q = &Queue{post: dl.FuncAt("ibv_post_send", at[contextHead](d.context).postSend)}
	// A device does not tell its limit on inline data, but refuses more.
	for _, q.Inline = range []int{maxInline, 96, 32, 0} {
		attributes := wanted
		attributes.inline = uint32(q.Inline)
		if q.handle, err = create(lib.newQueue, d.domain, uintptr(unsafe.Pointer(&attributes))); !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	q.Number, q.args = at[queueHead](q.handle).number, [...]uintptr{q.handle, addressOf(&q.requests[0]), addressOf(&q.bad)}
	return q, nil
}

func (q *Queue) modify(attributes queueAttributes, mask uintptr) error {
	return call(lib.modifyQueue, q.handle, uintptr(unsafe.Pointer(&attributes)), withState|mask)
}

// NewConnection makes a reliable queue for depth requests, which awaits Connect.
func (d *Device) NewConnection(port, partition, depth int, c *Completions, r *Receives) (*Queue, error) {
	q, err := d.newQueue(newQueueAttributes{
		kind: typeReliable, sendCQ: c.queue, receiveCQ: c.queue, shared: r.shared, sends: uint32(depth), sendSpans: 1,
	})
	if err != nil {
		return nil, err
	}
	attributes := queueAttributes{state: stateInit, port: uint8(port), partition: uint16(partition), access: RemoteWrite | RemoteRead}
	if err := q.modify(attributes, withPartition|withPort|withAccess); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

// A Path leads from one of this device's ports to another port.
type Path struct {
	Port, GIDIndex             int
	TrafficClass, ServiceLevel int

	LID   uint16
	GID   [16]byte
	ByGID bool
}

func (p Path) attributes() pathAttributes {
	a := pathAttributes{port: uint8(p.Port), lid: p.LID, serviceLevel: uint8(p.ServiceLevel)}
	if p.ByGID {
		a.global, a.gid, a.gidIndex, a.hops, a.trafficClass = 1, p.GID, uint8(p.GIDIndex), 255, uint8(p.TrafficClass)
	}
	return a
}

// A Link describes a connection to one of its ends.
type Link struct {
	Path
	Peer       uint32 // the other queue's number
	PSN        uint32 // the first sequence number, each way
	MTU, Reads int    // what both ends allow
	Patience   time.Duration
}

// retryTimeout returns the exponent of the wait before each retry, which is 4.096 µs times a power of two. All of them
// fit the patience, but one lost packet never costs more than 1.1 s.
func retryTimeout(patience time.Duration) uint8 {
	return uint8(min(max(bits.Len64(uint64(patience/(retries+1)/4096))-1, 8), 18))
}

// RetrySpan returns the least time for which a connection with that patience tries before it reports RetryExceeded.
func RetrySpan(patience time.Duration) time.Duration {
	return (retries + 1) * 4096 << retryTimeout(patience)
}

// Connect readies a connection to receive and to send.
func (q *Queue) Connect(l Link) error {
	psn := l.PSN & (1<<24 - 1)
	err := q.modify(queueAttributes{
		state: stateReadyToReceive, path: l.attributes(), mtu: uint32(l.MTU), peer: l.Peer, receivePSN: psn,
		readsServed: uint8(l.Reads), busyDelay: busyDelay,
	}, withPath|withMTU|withPeer|withReceivePSN|withPeerReads|withBusyDelay)
	if err != nil {
		return err
	}
	return q.modify(queueAttributes{
		state: stateReadyToSend, sendPSN: psn, readsMade: uint8(l.Reads),
		timeout: retryTimeout(l.Patience), retries: retries, busyRetries: forever,
	}, withSendPSN|withReads|withTimeout|withRetries|withBusyRetries)
}

// Break stops a connection in both directions. What was posted completes as Flushed.
func (q *Queue) Break() error { return q.modify(queueAttributes{state: stateError}, 0) }

// Add adds a request for the next Post, and returns it to be filled in. Fewer than Chain have been added.
func (q *Queue) Add(memory Span) *SendRequest {
	i := q.added
	q.added++
	r := &q.requests[i]
	q.spans[i], r.next, r.spans, r.Flags = memory, 0, addressOf(&q.spans[i]), 0
	if r.spanCount = 1; memory.Length == 0 {
		r.spanCount = 0 // to an adapter, a length of 0 may mean 2 GiB
	}
	if i > 0 {
		q.requests[i-1].next = addressOf(r)
	}
	return r
}

// AddInline is Add for up to q.Inline bytes, which the caller copies to data.
func (q *Queue) AddInline(bytes int) (r *SendRequest, data []byte) {
	room := &q.inline[q.added]
	if r = q.Add(Span{Addr: addressOf(room), Length: uint32(bytes)}); bytes > 0 {
		r.Flags = Inline
	}
	return r, room[:bytes]
}

// A Saved is a request that can be added again, to any queue.
type Saved struct {
	remote                          uint64
	op, flags, immediate, remoteKey uint32
	span                            Span
	inline                          [maxInline]byte
}

// Save copies the request that was added last.
func (q *Queue) Save(s *Saved) {
	i := q.added - 1
	r := &q.requests[i]
	s.remote, s.op, s.flags, s.immediate, s.remoteKey, s.span = r.Remote, r.Op, r.Flags, r.Immediate, r.RemoteKey, q.spans[i]
	if r.Flags&Inline != 0 {
		copy(s.inline[:], q.inline[i][:s.span.Length])
	}
}

// AddSaved is Add for a request that has been saved. Its ID is left to be filled in.
func (q *Queue) AddSaved(s *Saved) (r *SendRequest) {
	if s.flags&Inline != 0 {
		var data []byte
		r, data = q.AddInline(int(s.span.Length))
		copy(data, s.inline[:])
	} else {
		r = q.Add(s.span)
	}
	r.Remote, r.Op, r.Flags, r.Immediate, r.RemoteKey = s.remote, s.op, s.flags, s.immediate, s.remoteKey
	return r
}

// AddNothing is Add for a write of no bytes, which needs no key and only completes.
func (q *Queue) AddNothing() *SendRequest {
	r := q.Add(Span{})
	r.Op, r.Remote, r.RemoteKey = OpWrite, 0, 0
	return r
}

// Added returns how many requests await Post.
func (q *Queue) Added() int { return q.added }

// Post gives the device the requests that have been added, in one call.
func (q *Queue) Post() error {
	if q.added == 0 {
		return nil
	}
	q.added = 0
	return call(q.post, q.args[:]...)
}

// Close destroys the queue. The device then touches none of its requests' memory.
func (q *Queue) Close() error { return free(lib.freeQueue, &q.handle) }
