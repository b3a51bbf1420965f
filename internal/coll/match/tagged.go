package match

import (
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A Tagged matches by source and tag, as MPI does: a message goes to the oldest receive that it matches, and a receive takes
// the oldest message. Handlers do all of it, so no goroutine need wait for a transfer to go on. Each step takes constant time.
//
// A short message is eager. A long one is a request-to-send, which its match answers with a clear-to-send for a Put. Either
// takes a share of the window until it is matched. Past the window, sends wait in their sender's backlog, from which a receive
// can still fetch the one that it needs (tagged_jam.go).
//
//	eager, request-to-send, offer:  | key | send, sort | tag | type | bytes, unless eager |
//	clear-to-send:                  | key | receive, sort | send |
//
// The Endpoint's lock is over all of it. Messages are posted under that lock, so they leave in the order of the changes that
// they tell of.
type Tagged struct {
	p             *Endpoint
	eagerBytes    int
	note          func(member int, counts ...uint64) // reaches the member's Hear, behind earlier messages
	stopListening func()

	addressee atomic.Pointer[member] // of the latest eager message, whose outlet the next tries first
	justSent  atomic.Uint64          // 1 if that has been used since the last Spin

	members map[int]*member
	latest  *member // spares most calls the map
	serial  uint64  // of the latest letter, receive or send to be queued

	unexpected index[letter]       // each under the four patterns that match it
	long       map[pattern]*letter // those whose data has yet to land, by source and send
	receives   index[Receive]      // that have no match
	only       *Receive            // the one such receive, in place of the index
	unmatched  int                 // how many there are
	probes     index[Receive]      // that wait
	backlog    index[Send]         // each under its tag and under Any
	sends      pending.Table[*Send]
	jammed     []*member

	ending
}

// A member is what a Tagged keeps about one, itself included.
type member struct {
	*peer
	rank, jobRank int
	alone         [1]*member // itself, as a list
	backlogged    int
	outlet        *engine.Outlet // may be nil. Its allowance counts as sent
	allowed       bool           // it may have some
	jam

	deaf, mute error // why it takes no more messages, and why it sends no more
	dead       bool  // a handler may have been given a message of its just before, which is dropped
	told       bool  // it has heard that this member sends no more
}

// An Envelope describes a message.
type Envelope struct {
	Source, Tag int
	Type        uint64
	Bytes       int
}

// A letter is a message that has arrived, or whose envelope has.
type letter struct {
	Envelope
	links  [4]link[letter]
	serial uint64
	cost   uint64     // that it holds of the window
	send   pending.ID // 0 once all its data is here
	posted pending.ID // once it has been cleared
	into   *Receive   // its match, while it lands
	data   []byte     // where it lands, or lies
	loan   *raw.Loan
	early  bool // it was offered, and so has overtaken others
}

var letters = sync.Pool{New: func() any { return new(letter) }}

// NewTagged takes over an Endpoint, whose window holds at least four short messages.
func NewTagged(p *Endpoint, note func(member int, counts ...uint64)) *Tagged {
	t := &Tagged{
		p: p, eagerBytes: min(int(p.Window/4)-overhead, wire.MaxPayload), note: note,
		members: map[int]*member{}, long: map[pattern]*letter{},
	}
	p.tagged = t
	t.listen()
	return t
}

func (t *Tagged) member(rank int) *member {
	if x := t.latest; x != nil && x.rank == rank {
		return x
	}
	x := t.members[rank]
	if x == nil {
		x = &member{peer: t.p.peer(rank), rank: rank, jobRank: t.p.Members.JobRank(rank)}
		x.alone[0], t.members[rank] = x, x
	}
	t.latest = x
	return x
}

func (t *Tagged) nextSerial() uint64 {
	t.serial++
	return t.serial
}

// post is Engine.PostCopy for a message.
func (t *Tagged) post(x *member, sort Sort, operand pending.ID, payload []byte, header ...uint64) *engine.Op {
	args := [5]uint64{t.p.Key, uint64(operand)<<8 | uint64(sort)}
	for i, word := range header {
		args[2+i] = word
	}
	return t.p.Engine.PostCopy(x.jobRank, t.p.Handler, args[:2+len(header)], payload)
}

// tell is post for a message that nobody waits for. If it fails, so has the member.
func (t *Tagged) tell(x *member, sort Sort, operand pending.ID, payload []byte, header ...uint64) {
	if op := t.post(x, sort, operand, payload, header...); op != nil {
		op.Done(nil)
	}
}

// headerWords is the least that a sort's header has.
var headerWords = [256]uint8{Eager: 2, RequestToSend: 3, offered: 3, clearToSend: 1, declined: 1, retracted: 1, wanted: 1}

// Serve handles all that a member sends.
func (t *Tagged) Serve(c *engine.Call, from int) {
	if KeyIndex(c) == DataKey {
		t.p.ServeData(c, from)
		return
	}
	if !c.Has(2) {
		return
	}
	sort := Sort(c.Args[1])
	if sort >= written && sort <= withdrawn {
		t.p.ServeWrite(c, from)
		return
	}
	if !c.Has(2 + int(headerWords[sort])) {
		return
	}
	t.p.mu.Lock()
	x := t.member(from)
	wellFormed := t.shut || x.dead || t.serve(x, sort, pending.ID(c.Args[1]>>8), c.Args[2:], c.Payload)
	if t.p.mu.Unlock(); !wellFormed {
		c.Reject()
	}
}

func (t *Tagged) serve(x *member, sort Sort, operand pending.ID, header []uint64, payload []byte) (wellFormed bool) {
	switch sort {
	case Eager:
		return t.arrive(x, &Envelope{x.rank, int(header[0]), header[1], len(payload)}, 0, payload)
	case RequestToSend:
		return operand != 0 && t.arrive(x, &Envelope{x.rank, int(header[0]), header[1], int(header[2])}, operand, nil)
	case offered:
		return operand != 0 && t.consider(x, Envelope{x.rank, int(header[0]), header[1], int(header[2])}, operand)
	case clearToSend:
		return t.put(x, pending.ID(header[0]), operand, payload)
	case credit:
		x.credited += uint64(operand)
		t.pump(x)
	case declined:
		t.takeBack(x, operand, int(header[0]))
	case discarded:
		if s := t.answered(x, operand); s != nil {
			tag := s.Tag
			s.release().Done(nil)
			t.moveOn(x, tag)
		}
	case retracted:
		t.retract(x, operand, int(header[0]))
	case wanted:
		t.want(x, int(header[0]))
	case unwanted:
		x.wanted = nil
	default:
		return false
	}
	return true
}

// maxBytes is more than any process can hold.
const maxBytes = 1 << 47

func (e *Envelope) wellFormed() bool { return e.Tag >= 0 && uint64(e.Bytes) <= maxBytes }
