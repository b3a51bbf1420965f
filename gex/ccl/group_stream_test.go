package ccl_test

import (
	"errors"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// toSelf is a group that sends one message to its own member.
func toSelf(c *ccl.Comm, dst, src mk.Buf[float32], s *mk.Stream) error {
	return c.Group(s, func() error { return errors.Join(ccl.Send(c, src, c.Rank(), s), ccl.Recv(c, dst, c.Rank(), s)) })
}

// elsewhere runs fn on another goroutine.
func elsewhere(fn func() error) error {
	done := make(chan error)
	go func() { done <- fn() }()
	return <-done
}

// openElsewhere has another goroutine stay in a group until leave, which returns that one's error.
func openElsewhere(c *ccl.Comm, s *mk.Stream) (leave func() error) {
	entered, told, left := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() { left <- c.Group(s, func() error { close(entered); <-told; return nil }) }()
	<-entered
	return func() error { close(told); return <-left }
}

func TestNoMessageJoinsAGroupThatAnotherCommHasKeptOffTheStream(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")))
	c, s, other := r.comms[0], r.streams[0], must(ccl.InitAll(r.ctx, r.streams[0].Kind()))[0]
	var leave func() error
	wantError(t, other.Group(s, func() error { leave = openElsewhere(c, s); return nil }), errors.ErrUnsupported, "another Comm")
	wantError(t, ccl.Send(c, r.bufs[0], 0, s), errors.ErrUnsupported, "another Comm")
	wantError(t, ccl.Recv(c, r.bufs[0], 0, s), errors.ErrUnsupported, "another Comm")
	wantError(t, leave(), errors.ErrUnsupported, "another Comm")
	r.ok(errors.Join(toSelf(c, r.bufs[0], upload(s.Kind(), 7), s), other.Close(r.ctx)))
	r.want(7)
}

func TestSyncFailsWhileAGroupHoldsMessages(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")))
	c, s := r.comms[0], r.streams[0]
	r.ok(c.Group(s, func() error {
		return elsewhere(func() error {
			err := errors.Join(s.Sync(r.ctx), toSelf(c, r.bufs[0], upload(s.Kind(), 7), s))
			wantError(t, s.Sync(r.ctx), errors.ErrUnsupported, "not yet enqueued")
			_, refusal := s.Record()
			wantError(t, refusal, errors.ErrUnsupported, "not yet enqueued")
			return err
		})
	}))
	r.want(7)
}

// The other goroutine's calls have returned nil, so only the stream can tell it that they moved nothing.
func TestAFailedGroupFailsTheStreamOfAGoroutineThatItHasNotTold(t *testing.T) {
	errOwn := errors.New("the program's own")
	for name, fail := range map[string]func(c *ccl.Comm, s *mk.Stream, messages func() error) error{
		"plain calls": func(c *ccl.Comm, s *mk.Stream, messages func() error) error {
			return c.Group(s, func() error { return errors.Join(elsewhere(messages), errOwn) })
		},
		"an inner group": func(c *ccl.Comm, s *mk.Stream, messages func() error) error {
			return c.Group(s, func() error { return errors.Join(elsewhere(func() error { return c.Group(s, messages) }), errOwn) })
		},
		"the first group to end": func(c *ccl.Comm, s *mk.Stream, messages func() error) error {
			entered, left, last := make(chan struct{}), make(chan struct{}), make(chan error)
			err := c.Group(s, func() error {
				go func() { last <- c.Group(s, func() error { close(entered); <-left; return errOwn }) }()
				<-entered
				return messages()
			})
			close(left)
			return errors.Join(err, <-last)
		},
		"an earlier group of the last to leave": func(c *ccl.Comm, s *mk.Stream, messages func() error) error {
			leave := openElsewhere(c, s)
			return errors.Join(c.Group(s, messages), c.Group(s, func() error { return errors.Join(leave(), errOwn) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, must(mk.Open("emu:0")))
			c, s, seven := r.comms[0], r.streams[0], upload(r.streams[0].Kind(), 7)
			before := must(s.Record())
			wantError(t, fail(c, s, func() error {
				r.ok(errors.Join(ccl.Send(c, seven, 0, s), ccl.Recv(c, r.bufs[0], 0, s)))
				return nil
			}), errOwn, "own")
			wantError(t, s.Sync(r.ctx), errOwn, "another goroutine")
			r.ok(before.Wait(r.ctx))

			r.streams[0] = must(s.Kind().NewStream())
			r.want(1)
			r.ok(toSelf(c, r.bufs[0], seven, r.streams[0]))
			r.want(7)
		})
	}
}

func TestAGroupOutlivesAnotherGoroutinesSyncs(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")))
	c, s := r.comms[0], r.streams[0]
	seven, done := upload(s.Kind(), 7), make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 2000 && err == nil; i++ {
			err = toSelf(c, r.bufs[0], seven, s)
		}
		done <- err
	}()
	for len(done) == 0 {
		if err := s.Sync(r.ctx); err != nil {
			wantError(t, err, errors.ErrUnsupported, "not yet enqueued")
		}
	}
	r.ok(<-done)
	r.want(7)
}

// The messages are all alike, so the result is the same whether or not the Groups merge.
func TestAGroupWaitsForOneThatIsBeingEnqueued(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")), must(mk.Open("emu:1")))
	const n = 500
	dst, src := r.swapBuffers(2 * n)
	c, s, done := r.comms[0], r.streams[0], make(chan error)
	for range 2 {
		go func() {
			var err error
			for i := 0; i < n && err == nil; i++ {
				err = c.Group(s, func() error { return ccl.Send(c, src[0].Slice(0, 1), 1, s) })
			}
			done <- err
		}()
	}
	r.ok(errors.Join(<-done, <-done))
	for i := range 2 * n {
		r.ok(ccl.Recv(r.comms[1], dst[1].Slice(i, i+1), 0, r.streams[1]))
	}
	r.wantValues(1, dst[1].Slice(2*n-1, 2*n), ramp(0, 1))
}

func TestAGroupRefusesAnotherComm(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")))
	c, s, buf := r.comms[0], r.streams[0], r.bufs[0]
	other, seven := must(ccl.InitAll(r.ctx, s.Kind()))[0], upload(s.Kind(), 7)
	for _, call := range []func() error{
		func() error { return errors.Join(ccl.Send(other, seven, 0, s), ccl.Recv(other, buf, 0, s)) },
		func() error { return ccl.AllReduce(other, buf, seven, gex.Sum, s) },
		func() error { return other.Barrier(r.ctx, s) },
		func() error { return toSelf(other, buf, seven, s) },
	} {
		wantError(t, c.Group(s, func() error {
			wantError(t, call(), errors.ErrUnsupported, "open Group of another Comm")
			return toSelf(c, buf, seven, s)
		}), errors.ErrUnsupported, "of another Comm")
	}
	r.want(1)
	r.ok(toSelf(other, buf, seven, s))
	r.want(7)
	r.ok(other.Close(r.ctx))
}
