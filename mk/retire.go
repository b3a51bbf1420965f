package mk

import (
	"maps"
	"slices"
)

// What becomes of a stream's work once it is enqueued: it is retired, and it may fail.

type retirement struct {
	number uint64
	retire func() error
	event  *Event // if that is what it is
}

// dependent says that another stream's work waits for one of this stream's events, and fails with it.
type dependent struct {
	event  uint64
	stream *Stream
	work   uint64
}

// retireEvery bounds what a stream holds for a program that never waits through this package.
const retireEvery = 256

// retireLater returns how many retirements are then waiting.
func (s *Stream) retireLater(number uint64, retire func() error) int {
	return s.addRetirement(retirement{number: number, retire: retire})
}

func (s *Stream) addRetirement(r retirement) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unretired = append(s.unretired, r)
	return len(s.unretired)
}

// boundUnretired has a goroutine wait for the stream now and then. The caller holds s.order.
func (s *Stream) boundUnretired() {
	s.mu.Lock()
	due := len(s.unretired) >= retireEvery && s.issued >= s.lastWatched+retireEvery
	s.mu.Unlock()
	if due {
		s.lastWatched = s.issued
		s.record().watch()
	}
}

// retireThrough retires the work up to a number, which the stream has passed.
func (s *Stream) retireThrough(number uint64) {
	s.retiring.Lock()
	defer s.retiring.Unlock()
	s.mu.Lock()
	n := 0
	for n < len(s.unretired) && s.unretired[n].number <= number {
		n++
	}
	passed := s.unretired[:n]
	s.unretired, s.retired = s.unretired[n:], max(s.retired, number)
	s.mu.Unlock()
	for _, r := range passed {
		s.fail(r.number, r.retire())
	}
	clear(passed)
}

// fail records the failure, if any, of the numbered work, here and on the streams that wait for it.
func (s *Stream) fail(number uint64, err error) {
	if err != nil {
		s.mu.Lock()
		s.failAndUnlock(number, err)
	}
}

// failPending is fail for a caller that races with the work's end. It leaves alone what the program knows to have passed.
func (s *Stream) failPending(number uint64, err error) (pending bool) {
	s.mu.Lock()
	if s.vouched >= number {
		s.mu.Unlock()
		return false
	}
	s.failAndUnlock(number, err)
	return true
}

func (s *Stream) failAndUnlock(number uint64, err error) {
	if s.failure != nil && s.failedAt <= number {
		s.mu.Unlock()
		return
	}
	if s.failure, s.failedAt = err, number; s.guard.bytes != 0 {
		word(s.guard).Store(number)
	}
	dependents := slices.Collect(maps.Keys(s.dependents))
	s.mu.Unlock()
	for _, d := range dependents {
		if d.event >= number {
			d.stream.fail(d.work, err)
		}
	}
}

// failureThrough returns the first failure of the work up to a number. With report, the caller passes it to the program.
func (s *Stream) failureThrough(number uint64, report bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil || s.failedAt > number {
		if report {
			s.vouched = max(s.vouched, number)
		}
		return nil
	}
	s.reported = s.reported || report
	return s.failure
}

// wasReported reports whether a call has given the program the stream's failure.
func (s *Stream) wasReported() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reported
}
