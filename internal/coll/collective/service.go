package collective

import (
	"context"
	"errors"

	"github.com/gogex/gogex/internal/core/wire"
)

// A Service is a handler on every member, in which the members serve one another's requests and may answer them later.
//
// Once a member has retired it sends no request, and answers each that comes with a reply. So a Flush finds all that is
// still on its way to that member's handler.
type Service struct {
	*Handle
	// Handlers has each member's id for the handler. It is set before any member sends.
	Handlers []wire.HandlerID

	retire   func()
	unlisten func()
}

// Server is a member's part of a Service.
type Server struct {
	// Members must agree on Identity, and a mismatch shows their calls as Shown.
	Identity, Shown string
	Receive         func(*wire.Message)
	// Opened is called once Handlers is set, and before any member sends.
	Opened func()
	// Lost is told of a member's death. It is given this member itself if that can reach no other.
	Lost func(member int, cause error)
	// Retire ends all that is pending. It is called once, if Opened was.
	Retire func()
}

// Open is collective. failure is this member's, if it has one.
func (s *Service) Open(ctx context.Context, t *Team, kind Kind, server Server, failure error) (err error) {
	if s.Handle, err = t.Open(kind); err != nil {
		return err
	}
	if s.Handlers, err = t.AddHandler(ctx, kind, server.Identity, server.Shown, server.Receive, failure); err != nil {
		s.Release()
		return err
	}
	server.Opened()
	s.retire, s.unlisten = server.Retire, t.job.engine.OnFailure(func(jobRank int, cause error) {
		if jobRank < 0 {
			server.Lost(t.rank, cause)
		} else if member, ok := t.members.RankOf(jobRank); ok {
			server.Lost(member, cause)
		}
	})
	if err = t.Run(ctx, &Call{Kind: Barrier}, nil, nil); err != nil {
		s.retire()
		s.release() // others may have passed the barrier
	}
	return err
}

// Close has two barriers: to learn that no member needs the service, and then that no message for it is on its way.
func (s *Service) Close(ctx context.Context, kind Kind) error {
	err := s.Barrier(ctx, kind)
	if s.retire(); s.met {
		_ = s.job.engine.Flush(ctx) // it fails only if ctx has ended or the client is closed, and Barrier deals with both
		err = errors.Join(err, s.Barrier(ctx, kind))
	}
	s.release()
	return err
}

// release removes the handler once no member can send to it. Until then it stays, to refuse them.
func (s *Service) release() {
	s.unlisten()
	e, met := s.job.engine, s.met
	s.ReleaseThen(func() {
		if !met {
			_ = e.Flush(context.Background()) // for refusals on their way here; it fails only if the client is closed
		}
		e.RemoveHandler(s.Handlers[s.team.rank])
	})
}

// OnLeaving has leave called, perhaps again and again, once this member is closing the service or its client and another
// has asked after it. leave may run under the progress lock.
func (s *Service) OnLeaving(leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.preface = func(int) { leave() }
}

// AskAfter makes a member call its OnLeaving function when it leaves. Only the first call for a member sends a message.
func (s *Service) AskAfter(member int) { s.ask(gone, []int{member}) }
