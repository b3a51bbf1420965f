package collective

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
)

// eagerBytes is the longest data that travels in an eager message.
const eagerBytes = 32 << 10

// A subgroup is the members that run an algorithm, which knows them by their places in it.
type subgroup struct {
	place, size int // this member's place
	// The member at a place is ranks[place], or else first+place*stride. The root stands in at its own place.
	ranks           []int
	first, stride   int
	rootPlace, root int
}

func (c *subgroup) member(place int) int {
	switch {
	case place == c.rootPlace:
		return c.root
	case c.ranks != nil:
		return c.ranks[place]
	}
	return c.first + place*c.stride
}

// A msgTeam, or message team, moves a team's data over messages, in rounds. In a round a member says what it expects, then
// sends, then completes, as with MPI_Irecv, MPI_Isend and MPI_Waitall. Both ends of a transfer know its length, and
// transfers between two members match in order.
//
// Short data goes in an eager message. For long data the receiver sends a clear-to-send, and the sender puts the data, by
// RDMA if it can. The header of both is the hash of their sender's calls so far. There is no window, as maxLead bounds what
// waits to be taken.
type msgTeam struct {
	team     *Team
	endpoint *match.Endpoint
	subgroup subgroup
	history  uint64 // of the calls so far, the running one included
	awaiting int    // the member that the running call waits for
	scratch  []byte
	leaves   []unsafe.Pointer // scratch, by member
	audit    audit

	// These belong to the round.
	receives []receive
	sending  *engine.Op // its long sends
	err      error      // its first failure, after which it sends nothing
}

// A receive is data that a round expects.
type receive struct {
	from   int
	buf    []byte
	posted pending.ID // if it is long
}

func newMsgTeam(t *Team) *msgTeam {
	return &msgTeam{team: t, endpoint: t.newEndpoint(wire.TeamEager, 0)}
}

func (t *Team) newEndpoint(handler wire.HandlerID, window uint64) *match.Endpoint {
	return &match.Endpoint{Engine: t.job.engine, Table: t.job.table, Members: t.members, Handler: handler, Key: t.key, Window: window}
}

func (j *Job) serveEager(c *engine.Call) {
	if t, from := j.addressee(c, match.MessageKey); t != nil && t.msg != nil && t.Err() == nil {
		t.msg.endpoint.Serve(c, from)
	}
}

func (j *Job) serveData(c *engine.Call) {
	if t, from := j.addressee(c, match.DataKey); t != nil && t.msg != nil {
		t.msg.endpoint.ServeData(c, from)
	}
}

func (j *Job) serveWrite(c *engine.Call) {
	if t, from := j.addressee(c, match.MessageKey); t != nil && t.msg != nil {
		t.msg.endpoint.ServeWrite(c, from)
	}
}

// space returns the scratch space of an algorithm that receives into it, until the next call of space or its own end.
func (m *msgTeam) space(bytes int) []byte {
	if bytes > 2*eagerBytes {
		if registered := m.endpoint.Borrow(bytes); registered != nil {
			return registered
		}
	}
	return grow(&m.scratch, bytes)
}

// expect adds data from a member to the round. It comes before the round's sends, or two members could each wait
// for the other's clear-to-send.
func (m *msgTeam) expect(from int, buf []byte) {
	r := receive{from: m.subgroup.member(from), buf: buf}
	if len(buf) > eagerBytes && m.err == nil {
		r.posted, m.err = m.endpoint.Post(r.from, buf, m.history)
	}
	m.receives = append(m.receives, r)
}

// send adds data for a member to the round. It must not change until the round is complete.
func (m *msgTeam) send(to int, data []byte) {
	switch to = m.subgroup.member(to); {
	case m.err != nil:
	case len(data) <= eagerBytes:
		_, m.err = m.endpoint.Send(to, match.Eager, data, m.history)
	default:
		var cleared match.Message
		if m.take(to, &cleared, func() bool { return m.endpoint.TakeClearToSend(to, &cleared) }) {
			if m.sending == nil {
				m.sending = m.team.job.engine.NewOp()
			}
			m.endpoint.Put(&cleared, data, m.sending)
		}
	}
}

// complete waits for all that the round expects and sends. It takes back the round's buffers even if that fails.
func (m *msgTeam) complete() error {
	for i := 0; i < len(m.receives) && m.err == nil; i++ {
		var in match.Message
		if r := &m.receives[i]; r.posted != 0 {
			m.err = m.await(r.from, func() bool { return m.endpoint.Received(r.from, r.posted) })
		} else if m.take(r.from, &in, func() bool { return m.endpoint.Take(r.from, &in) }) {
			in.Data.Return(r.buf)
		}
	}
	if m.sending != nil {
		m.completeSends()
	}
	err := m.err
	if err != nil {
		m.endpoint.Withdraw()
	}
	clear(m.receives)
	m.receives, m.sending, m.err = m.receives[:0], nil, nil
	return err
}

func (m *msgTeam) completeSends() {
	if to, unsent := m.endpoint.Unsent(); unsent && m.err == nil {
		m.err = m.await(to, func() bool {
			if to, unsent = m.endpoint.Unsent(); unsent {
				m.awaiting = to
			}
			return !unsent
		})
	}
	err := m.endpoint.FinishPuts(m.sending)
	if m.err == nil && errors.Is(err, conduit.ErrRevoked) { // the receiver's call has failed, and the cause is on its way
		err = m.await(m.awaiting, func() bool { return false })
	}
	m.err = cmp.Or(m.err, err)
}

// take waits until taken has set in to a member's message, and reports whether that member has made the same calls.
func (m *msgTeam) take(from int, in *match.Message, taken func() bool) bool {
	if m.err = m.await(from, taken); m.err == nil && in.Header[0] != m.history {
		m.err = m.dispute(from)
	}
	return m.err == nil
}

// await waits for a member until ready, which is called after each arrival.
func (m *msgTeam) await(member int, ready func() bool) error {
	m.awaiting = member
	w := m.team.newWait(0)
	defer w.End()
	for seen := m.endpoint.Arrivals() - 1; ; {
		if now := m.endpoint.Arrivals(); now != seen {
			if seen = now; ready() {
				return nil
			}
		}
		if !w.again(m.late) {
			return w.err
		}
	}
}

func (m *msgTeam) late() []int { return []int{m.awaiting} }
