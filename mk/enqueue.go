package mk

import "cmp"

// work is one thing for a stream to do.
type work struct {
	uses   []rawBuf     // none, or a destination and then its sources
	device func() error // enqueues it, or gives errors.ErrUnsupported
	host   func() error // does it at once

	// These may be nil.
	fold        func() func(room []byte) // see reduction.folder
	needsDriver func() bool              // whether host does, apart from what it uses
	retire      func() error             // runs once, even if the work is refused
}

// catchUp waits for the goroutine's barriers if the program may enqueue on the queue itself, as it would overtake
// them. The caller holds s.order.
func (s *Stream) catchUp() {
	if s.exposed.Load() && !s.direct() {
		passed := make(chan struct{})
		s.pushBarrier(func() {}, passed)
		<-passed
	}
}

// direct reports whether work may go straight to the queue. The caller holds s.order.
func (s *Stream) direct() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasQueue && s.barriers == 0
}

// hasRoom reports whether the queue can take more entries and not block the caller while other ranks are late. A program
// that has the queue fills it by itself too, and must expect that.
func (s *Stream) hasRoom(entries int, waits bool) bool {
	depth := s.kind.class.QueueDepth
	if depth == 0 || s.exposed.Load() || !waits && s.kind.waiting.Load() == 0 {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog+entries <= depth
}

// makeRoom is for the goroutine, before the numbered work. It waits for only half of a full queue if that will do, so the
// device has the rest to work on meanwhile.
func (s *Stream) makeRoom(number uint64, entries int, waits bool) {
	if s.halfway != nil && !s.hasRoom(entries, waits) {
		s.halfway.await()
	}
	if !s.hasRoom(entries, waits) {
		s.finishQueue(number)
	}
}

// markHalfway is for the goroutine, after the numbered work.
func (s *Stream) markHalfway(number uint64) {
	if s.halfway != nil && !s.halfway.hasPassed() || s.hasRoom(s.kind.class.QueueDepth/2, false) {
		return
	}
	if e := s.newEvent(number); e.enqueue() {
		s.halfway = e
	}
}

// submit enqueues work on a stream that may be closed, or capturing.
func (s *Stream) submit(w work) error {
	capturing, err := s.lockAndAsk(s.lockOpen)
	if err != nil {
		return err
	}
	defer s.order.Unlock()
	if capturing {
		return s.capture(w)
	}
	return s.enqueue(w)
}

// enqueue is called with s.order held.
func (s *Stream) enqueue(w work) error {
	t := s.newTurn(false)
	if w.retire != nil {
		t.atRetirement(w.retire)
	}
	if t.use(w.uses); t.err != nil {
		return cmp.Or(t.err, t.retire())
	}
	if s.direct() && s.hasRoom(1, false) {
		s.idle = false
		switch err := w.device(); {
		case err == nil:
			t.entries++
			return t.enqueued()
		case !unsupported(err):
			return cmp.Or(err, t.retire())
		}
		if p, holds := s.planHolds(w); holds && t.runAhead(p, false) {
			return t.enqueued()
		}
	}
	s.pushBarrier(func() { s.runLate(t, w) }, nil)
	s.catchUp()
	return nil
}

// runLate enqueues or does work that had to wait for a barrier. Meanwhile nothing else touches the queue.
func (s *Stream) runLate(t *turn, w work) {
	if s.hasQueue {
		s.makeRoom(t.number, 1, false)
		wasIdle := s.idle
		if t.err, s.idle = w.device(), false; !unsupported(t.err) {
			t.entries++
			t.enqueuedLate()
			return
		}
		s.idle = wasIdle
	}
	s.finishQueue(t.number)
	s.fail(t.number, w.host())
	s.fail(t.number, t.retire())
}

// finishQueue waits for all that is on the queue, before the numbered work. Meanwhile nothing else touches the queue.
func (s *Stream) finishQueue(number uint64) {
	if s.hasQueue && (!s.idle || s.exposed.Load()) {
		s.fail(number, s.awaitQueue())
		s.idle = true
	}
	for _, last := range s.afterQueue {
		last()
	}
	s.afterQueue = nil
	s.retireThrough(number)
}

// flushDeferred precedes a call that may block the driver until the queues are empty. Other ranks may need what has been
// kept back before they let that happen.
func (k *Kind) flushDeferred() {
	if k.class.QueueDepth == 0 || k.waiting.Load() == 0 {
		return
	}
	for _, s := range k.openStreams() {
		if !s.direct() {
			passed := make(chan struct{})
			s.tasks.Push(func() { close(passed) })
			<-passed
		}
	}
}

func (s *Stream) awaitQueue() error {
	k := s.kind
	mark, err := k.class.EventRecord(k.device, s.queue)
	if err == nil {
		return k.finishMark(mark)
	}
	if k.class.Sync != nil {
		_ = k.class.Sync(k.device) // the only other way to know that the work has let go of its memory
	}
	return err
}

// finishMark waits for one of the class's own events, and destroys it.
func (k *Kind) finishMark(mark any) error {
	return cmp.Or(k.class.EventWait(k.device, mark), undo(k.class.EventDestroy, k.device, mark))
}

// pushBarrier is called with s.order held. passed may be nil. Whoever sees it closed finds the barrier gone.
func (s *Stream) pushBarrier(task func(), passed chan struct{}) {
	s.mu.Lock()
	s.barriers++
	s.mu.Unlock()
	s.tasks.Push(func() {
		task()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.barriers == 1 && len(s.afterQueue) > 0 {
			s.mu.Unlock()
			s.finishQueue(s.lastLate)
			s.mu.Lock()
		}
		if s.barriers--; passed != nil {
			close(passed)
		}
	})
}
