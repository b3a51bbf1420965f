package mk

// Work is retired when a later event is seen to pass, and one at a stream's end may lie behind a wait for another rank. That
// rank may in turn be waiting for whoever frees a buffer of the earlier work. So a stream that is hurried also retires what is
// before each of its events and host steps, as it gets there.
//
// A driver that blocks frees nothing until the wait has ended, and retiring calls it. Its streams only pass their end.

// endUses has the stream's uses of buffers end as their work does, which nobody else may be about to notice. The caller
// calls stop once those that it waits for have ended.
func (s *Stream) endUses() (stop func()) {
	// The event comes first, or another goroutine could put a wait before it.
	switch end, err := s.recordIfOpen(); {
	case err != nil: // its Close retires the work
	case s.needsHurrying():
		return s.retireEarly()
	default:
		end.await()
	}
	return nothing
}

// needsHurrying reports whether work could be retired before a wait that keeps the stream from its end.
func (s *Stream) needsHurrying() bool { return s.kind.class.QueueDepth == 0 && s.awaitsSignal() }

// hurry has the work so far retired without another call, and until stop as early as can be. It fails if the stream is closed
// or capturing.
func (s *Stream) hurry() (stop func(), err error) {
	if err := s.lockToRecord(); err != nil {
		return nothing, err
	}
	last := s.record()
	s.order.Unlock()
	if s.kind.class.QueueDepth != 0 {
		last.watch()
		return nothing, nil
	}
	return s.retireEarly(), nil
}

// retireEarly retires what is before each event and host step as the queue gets there, until stop.
func (s *Stream) retireEarly() (stop func()) {
	s.hurriers.Add(1)
	var events []*Event
	s.mu.Lock()
	for _, r := range s.unretired {
		if r.event != nil {
			events = append(events, r.event)
		}
	}
	s.mu.Unlock()
	go func() {
		s.retireThrough(s.passedWork.Load())
		for _, e := range events {
			e.await()
		}
	}()
	return func() { s.hurriers.Add(-1) }
}

// arrive is for a host step that the queue has reached.
func (s *Stream) arrive(number uint64) {
	if s.passedWork.Store(number - 1); s.hurriers.Load() > 0 {
		go s.retireThrough(number - 1) // not here, as whoever is retiring may be waiting for this step
	}
}

// awaitsSignal reports whether the stream may be stopped by a wait for a signal: its own, or one before an event.
func (s *Stream) awaitsSignal() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.lastSignalWait.Load()
	return last != 0 && last >= s.retired // the goroutine retires through a work's number before it begins that
}

// inheritWaits precedes a wait for an event. In the queue that has no host step, so hurry needs an event before it. The
// caller holds s.order.
func (s *Stream) inheritWaits(e *Event) {
	if e.hasPassed() || !e.stream.awaitsSignal() {
		return
	}
	if s.kind.class.QueueDepth == 0 {
		s.record()
	}
	s.lastSignalWait.Store(s.issued + 1)
}
