package mk

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// A stream whose queue the program has may be recording a graph. Nothing that is enqueued then runs, so nothing can be
// waited for or retired, and the host can have no part in it.

var (
	errCapturing = fmt.Errorf("%w: the stream is capturing a graph", errors.ErrUnsupported)
	errHostPart  = fmt.Errorf("%w, which could not replay the host's part", errCapturing)
)

// capturing is called with s.order held.
func (s *Stream) capturing() (bool, error) {
	if k := s.kind; s.exposed.Load() && k.class.StreamCapturing != nil {
		return k.class.StreamCapturing(k.device, s.queue)
	}
	return false, nil
}

// isCapturing gives false for a stream that is busy or closed.
func (s *Stream) isCapturing() bool {
	if !s.exposed.Load() || !s.order.TryLock() {
		return false
	}
	defer s.order.Unlock()
	if s.closed {
		return false
	}
	capturing, _ := s.capturing() // a driver that fails here fails the next call too
	return capturing
}

// lockEager is lockOpen for a call that would spoil a capture.
func (s *Stream) lockEager() error { return s.lockUnlessCapturing(s.lockOpen) }

func (s *Stream) lockUnlessCapturing(lock func() error) error {
	capturing, err := s.lockAndAsk(lock)
	if err == nil && capturing {
		s.order.Unlock()
		return errCapturing
	}
	return err
}

// lockAndAsk takes s.order with lock, and asks whether the stream is capturing. After an error it holds nothing.
func (s *Stream) lockAndAsk(lock func() error) (capturing bool, err error) {
	if err := lock(); err != nil {
		return false, err
	}
	if capturing, err = s.capturing(); err != nil {
		s.order.Unlock()
	}
	return capturing, err
}

// capture records work. The program keeps its buffers for as long as the graph.
func (s *Stream) capture(w work) error {
	t := s.newTurn(false)
	if t.use(w.uses); t.err == nil {
		if t.err = w.device(); unsupported(t.err) {
			t.err = errHostPart
		}
	}
	return cmp.Or(t.err, t.retire())
}

// lendGuardToGraph keeps the stream's guard from being used again, as a graph may outlast the stream.
func (t *turn) lendGuardToGraph() {
	s, p := t.s, &t.s.kind.rings
	s.mu.Lock()
	s.guardedNodes++
	guard := s.guard
	s.mu.Unlock()
	t.AtRetirement(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.guardedNodes--; s.guardedNodes == 0 && s.guard.bytes == 0 {
			p.mu.Lock()
			p.orphans = slices.DeleteFunc(p.orphans, func(orphan rawBuf) bool { return word(orphan) == word(guard) })
			p.mu.Unlock()
			p.put(guard)
		}
	})
}

// retireGuard is called with s.mu held, as the stream closes.
func (s *Stream) retireGuard() {
	p := &s.kind.rings
	if s.guardedNodes > 0 {
		p.mu.Lock()
		p.orphans = append(p.orphans, s.guard)
		p.mu.Unlock()
	} else {
		p.put(s.guard)
	}
	s.guard = rawBuf{}
}

// failExposed is for the failure of a graph, which may have been launched on any stream whose queue the program has.
func (k *Kind) failExposed(err error) {
	k.rings.mu.Lock()
	for _, guard := range k.rings.orphans {
		word(guard).Store(0)
	}
	k.rings.mu.Unlock()
	for _, s := range k.openStreams() {
		if s.exposed.Load() {
			s.mu.Lock()
			next := s.retired + 1
			s.mu.Unlock()
			s.fail(next, err)
		}
	}
}
