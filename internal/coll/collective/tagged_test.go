package collective

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
)

// A taggedPair is rank 0 sending a long message to rank 1, in lockstep. Package msg tests the rest between real processes.
type taggedPair struct {
	*simulation
	from, to     *match.Tagged
	send         match.Send
	receive      match.Receive
	sent, landed engine.Event
}

func (s *simulation) newTaggedPair(t *testing.T, data []byte) *taggedPair {
	var ends [2]*match.Tagged
	for rank, world := range s.worlds {
		h, err := world.Open(OpenMailbox)
		if err != nil {
			t.Fatal(err)
		}
		ends[rank] = world.NewTagged(1<<20, h)
		world.SetLayer(Layer{Messages: ends[rank], Idle: func() bool { return true }})
	}
	p := &taggedPair{simulation: s, from: ends[0], to: ends[1]}
	p.startSend(data)
	p.startReceive(len(data))
	return p
}

func (p *taggedPair) startSend(data []byte) {
	e := p.worlds[0].Engine()
	op := e.NewOp()
	p.send, p.sent = match.Send{To: 1, Data: data}, e.Watch(op)
	p.from.StartSend(&p.send, op)
}

func (p *taggedPair) startReceive(bytes int) {
	e := p.worlds[1].Engine()
	op := e.NewOp()
	p.receive, p.landed = match.Receive{Buffer: make([]byte, bytes)}, e.Watch(op)
	p.to.StartReceive(&p.receive, op)
}

func (p *taggedPair) ticks(n int) {
	for range n {
		p.tick()
	}
}

// Each ending is tried at each step of the transfer. It returns whether a receive is then to get the message.
func TestATaggedTransferEndsAtAnyStep(t *testing.T) {
	const steps = 16
	gaveUp := errors.New("gave up")
	data := make([]byte, 600<<10) // several pieces of a stage
	for i := range data {
		data[i] = byte(1 + i%251)
	}
	for name, end := range map[string]func(p *taggedPair) (delivered bool){
		"nothing": func(*taggedPair) bool { return true },
		"receive cancelled": func(p *taggedPair) bool {
			if old := p.receive.Buffer; p.to.CancelReceive(&p.receive, gaveUp) {
				clear(old)
				p.ticks(2)
				p.startReceive(len(data))
				p.ticks(steps)
				return !bytes.Contains(old, []byte{1})
			}
			return true
		},
		"send cancelled": func(p *taggedPair) bool {
			if p.from.CancelSend(&p.send, gaveUp) {
				p.startSend(data)
			}
			return true
		},
		"sender closes": func(p *taggedPair) bool {
			p.from.Leave(gaveUp)
			p.from.Close(gaveUp)
			p.ticks(steps)
			return p.receive.Err == nil
		},
		"receiver closes": func(p *taggedPair) bool {
			p.to.Leave(gaveUp)
			p.to.Close(gaveUp)
			return p.receive.Err == nil
		},
		"sender dies": func(p *taggedPair) bool {
			p.worlds[0].Engine().Fail(1, gaveUp)
			p.worlds[1].Engine().Fail(0, gaveUp)
			return p.receive.Err == nil
		},
	} {
		for _, memlock := range []int{0, unlimited} {
			t.Run(fmt.Sprintf("%s/rdma=%v", name, memlock != 0), func(t *testing.T) {
				for step := range steps {
					withAdapters(t, 2, memlock, func(t *testing.T, s *simulation) {
						p := s.newTaggedPair(t, data)
						p.ticks(step)
						delivered := end(p)
						before := bytes.Clone(p.receive.Buffer)
						p.ticks(steps)
						sent, _ := p.sent.Peek()
						landed, err := p.landed.Peek()
						if want := map[bool][]byte{true: data, false: before}[delivered]; !sent || !landed || delivered != (err == nil) ||
							!bytes.Equal(p.receive.Buffer, want) {
							t.Errorf("at step %d: sent %v, landed %v with %v, right data %v", step, sent, landed, err, bytes.Equal(p.receive.Buffer, want))
						}
						if _, found, _ := p.to.Probe(match.Any, match.Any); found {
							t.Errorf("at step %d: a message is left", step)
						}
						if written, _ := s.moved(); name == "nothing" && (written == uint64(len(data))) != (memlock != 0) {
							t.Errorf("%d bytes went by RDMA", written)
						}
						if memlock != 0 {
							wantScratchFree(t, s.worlds[1])
						}
					})
				}
			})
		}
	}
}

// A death is reported on any goroutine, so it may overtake a handler that has already been given the member's message.
func TestATaggedMessageThatADeathOvertakesIsDropped(t *testing.T) {
	withAdapters(t, 2, 0, func(t *testing.T, s *simulation) {
		p := s.newTaggedPair(t, nil)
		p.ticks(4)
		s.worlds[1].Engine().Fail(0, errors.New("gone"))
		const key, send, tag, typ, bytes = 0, 1 << 8, 0, 0, 1 << 20
		p.to.Serve(&engine.Call{Args: []uint64{key, send | uint64(match.RequestToSend), tag, typ, bytes}}, 0)
		p.startReceive(bytes)
		p.ticks(4)
		if ended, err := p.landed.Peek(); !ended || err == nil {
			t.Errorf("a receive from the dead member: ended %v, with %v", ended, err)
		}
	})
}
