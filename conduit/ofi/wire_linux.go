package ofi

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// header begins every message. Ranks of a job have one byte order.
type header struct {
	token   uint64
	from    uint32
	kind    kind
	number  uint16    // on its lane
	handled [2]uint16 // by lane, how many of the receiver's messages the sender has delivered
	_       uint32
}

const headerSize = int(unsafe.Sizeof(header{}))

func headerOf(message []byte) *header { return (*header)(raw.Data(message[:headerSize])) }

// A kind is a conduit.Lane, or one of the conduit's own messages. Those have a note, and may come in any order.
type kind uint16

const (
	kindCredit  kind = iota + 2 // only for its header, or to show activity
	kindHello                   // asks for a welcome
	kindWelcome                 // shows that the fabric works both ways
	kindAsk                     // for the key of a segment
	kindGrant                   // gives that key. The address of the port for RMA follows the note
	kindEpoch                   // the sender's keys have changed
	kindDoubt                   // a transfer has failed: has the epoch changed?
	kindConfirm                 // it has not
)

type note struct {
	epoch     uint64 // the sender's
	segment   uint64
	base, key uint64
}

const noteSize = int(unsafe.Sizeof(note{}))

// window is how many messages a lane may have that its receiver has not delivered.
const window = 64
