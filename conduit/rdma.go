package conduit

import (
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/mk"
)

// RDMA is the capability of a conduit that reads and writes a peer's memory without that peer's CPU.
//
// A transfer is on the request lane: a later message is delivered after it is done. Once Drop has returned, no transfer
// to that peer touches memory here, nor does the peer. If a rank has several such conduits, only the most preferred transfers.
type RDMA interface {
	// Register opens a segment of this rank's to transfers. The error says why it must be reached over messages.
	Register(memory Memory) (Registration, error)
	// Transfer starts on the first bytes of t, and returns how many: 0 if the lane is full. When they are done, Poll
	// gives token to Sink.Transferred. It never blocks, and does not overlap a Send of a request.
	Transfer(peer int, t Transfer, token uint32) (bytes int, err error)
}

// Memory is a segment that is to be registered. It is not empty.
type Memory struct {
	_ struct{} // fields will be added

	Kind  *mk.Kind
	Bytes int
	Host  []byte // all of it, or nil if it is a device's
	// Wrapped says that the memory is the program's own, so its first and last pages may hold other things too.
	Wrapped bool
	// Expose shows a device's memory to an adapter, or says why its class cannot. The caller closes the DMABuf.
	Expose func() (mk.Exposure, error)
}

// Registration is a segment as its owner's conduit knows it.
type Registration interface {
	// Remote returns the Addr and Key of a peer's [Window] on it.
	Remote() (addr, key uint64)
	// Close waits for this rank's transfers that use the memory. Every window on it has been revoked.
	Close() error
}

// Window is a registered segment as another rank knows it.
type Window struct {
	Addr   uint64
	Key    uint64
	Device bool // the memory is not the host's
	// Revoked makes later transfers fail with ErrRevoked. Those that began before are done when the next message on either
	// lane is delivered.
	Revoked atomic.Bool
}

// ErrRevoked is the error of a transfer whose window is revoked, or whose registration is closed.
var ErrRevoked = fmt.Errorf("the segment is %w", errs.ErrClosed)

// MinDeviceTransfer is the fewest bytes that a transfer takes from or to a device here. An adapter's library may copy
// fewer with the CPU, which cannot reach them.
const MinDeviceTransfer = 256

// Transfer describes a write or a read.
type Transfer struct {
	Window *Window
	Offset int64
	Bytes  int
	Write  bool

	// The memory here is Host, or else lies in Device from At on.
	Host   []byte
	Device Registration
	At     int64
}

// Advance leaves out the first n bytes.
func (t *Transfer) Advance(n int) {
	if t.Device == nil {
		t.Host = t.Host[n:]
	}
	t.Offset, t.At, t.Bytes = t.Offset+int64(n), t.At+int64(n), t.Bytes-n
}
