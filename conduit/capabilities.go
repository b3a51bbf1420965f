package conduit

import (
	"context"

	"github.com/gogex/gogex/mk"
)

// Starter is the capability of an endpoint that needs to know when every rank has returned from Connect.
type Starter interface {
	// Start is called then, before any method of Conduit, unless this rank's Connect has failed. No peer sends until then.
	Start()
}

// Negotiator is the capability of an endpoint whose ranks need more than one exchange of cards before Connect, say to
// find out which of their adapters reach one another.
type Negotiator interface {
	// Negotiate takes every rank's latest card and returns this rank's next. It is called Provider.Rounds times, and each
	// rank has returned from one call before any gets the next, or Connect. An error counts as one of Open.
	Negotiate(ctx context.Context, cards [][]byte) (card []byte, err error)
}

// Linker is the capability of an endpoint that can say how it reaches a peer.
type Linker interface {
	// Link names the adapter or interface in use for a peer, for gex.Client.Route, logs and gexinfo. It is empty while none
	// is chosen. Any goroutine may call it, also from within Deliver and after Close.
	Link(peer int) string
}

// KindHooks is the capability of a conduit that keeps state for each kind of memory, such as its registration with an
// adapter. A conduit without it works with every kind, since device memory reaches it through the host.
type KindHooks interface {
	// CreateKind runs when a client makes its first segment on a kind. An error fails that segment, and the next one
	// tries again.
	CreateKind(k *mk.Kind) error
	// DestroyKind runs once for each CreateKind that succeeded, when the client or the kind closes. The kind still
	// works, and the client has no segment on it.
	DestroyKind(k *mk.Kind) error
}

// DatagramCounter is the capability of a conduit that makes datagrams reliable itself.
type DatagramCounter interface {
	// Datagrams returns the counts so far, for gex.Stats. It may be called at any time, even after Close.
	Datagrams() Datagrams
}

// Datagrams counts datagrams.
type Datagrams struct {
	_ struct{} // fields will be added

	Sent, Received, Retransmitted uint64
	Foreign                       uint64 // dropped: not for this job and rank
	Corrupt                       uint64 // dropped: a bad checksum, seal or format
	Replayed                      uint64 // dropped: seen before
}

// SharedMemory is an endpoint whose ranks can map one another's memory. Those that it reaches are its neighbours, and
// it also reaches its own rank.
type SharedMemory interface {
	Endpoint
	// Commons returns page-aligned memory that all neighbours share. It starts zeroed, and has Host.CommonsSize bytes.
	Commons() []byte
	// Fetch calls Host.Offer on a neighbour, with a key that is not 0. It needs no polling on either side. The
	// descriptor, or -1, is the caller's to close. After Job.Timeout its error is also os.ErrDeadlineExceeded.
	Fetch(peer int, key uint64) (info uint64, note []byte, fd int, err error)
	// WithDescriptors runs do, which may open two descriptors for a moment even if the program has used up the rest.
	WithDescriptors(do func())
}

// Host is what the runtime gives to a [SharedMemory].
type Host struct {
	_ struct{} // fields will be added

	// CommonsSize returns the bytes of commons for so many neighbours.
	CommonsSize func(ranks int) int
	// Offer answers a neighbour's Fetch. It may call share once, with a descriptor of which to send a copy. The note is
	// at most 4 KiB.
	Offer func(peer int, key uint64, share func(fd int)) (info uint64, note []byte)
}
