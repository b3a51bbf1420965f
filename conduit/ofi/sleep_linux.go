package ofi

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// Where nothing would end a sleep, it lasts for an eighth of the time since the last work, within these bounds.
	shortestNap, longestNap = 20 * time.Microsecond, 8 * time.Millisecond
	// longestSleep is for a provider with timers of its own, which its wait object need not show.
	longestSleep = 250 * time.Millisecond
)

// sleeper is the state of the goroutine that sleeps.
type sleeper struct {
	bell  int // an eventfd
	armed atomic.Bool
	slept atomic.Bool // since the latest poll that looked

	// These are under the endpoint's lock.
	asleep     bool
	worked     bool // since quietSince was set
	quietSince time.Duration
}

func (s *sleeper) open() (err error) {
	if s.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return fmt.Errorf("eventfd: %w", err)
	}
	s.worked = true
	return nil
}

func (s *sleeper) close() error { return unix.Close(s.bell) }

// alert reports whether a poll is next to a sleep, and so must ask the provider.
func (s *sleeper) alert() bool { return s.armed.Load() || s.slept.Load() && s.slept.Swap(false) }

// Arm implements conduit.Conduit.
func (c *endpoint) Arm() { c.sleeper.armed.Store(true) }

// Disarm implements conduit.Conduit.
func (c *endpoint) Disarm() { c.sleeper.armed.Store(false) }

// Wake implements conduit.Conduit.
func (c *endpoint) Wake() {
	if c.sleeper.armed.Load() {
		_, _ = unix.Write(c.sleeper.bell, []byte{0: 1, 7: 0}) // if it is full, it is readable
	}
}

// disturb ends a sleep, because another goroutine calls the provider. That voids the promise of fi_trywait.
func (c *endpoint) disturb() {
	if c.sleeper.asleep {
		c.sleeper.asleep = false
		c.Wake()
	}
}

// Sleep implements conduit.Conduit. It drives the provider itself until there is something for Poll.
func (c *endpoint) Sleep() {
	s := &c.sleeper
	defer s.slept.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.news.empty() {
		fds := [3]unix.PollFd{{Fd: int32(s.bell), Events: unix.POLLIN}, {Fd: -1}, {Fd: -1}}
		limit := unix.NsecToTimespec(int64(c.prepareSleep(fds[1:])))
		s.asleep = true
		c.mu.Unlock()
		_, _ = unix.Ppoll(fds[:], &limit, nil) // it may end early
		if fds[0].Revents != 0 {
			var count uint64
			_, _ = unix.Read(s.bell, raw.BytesOf(&count)) // only to empty it
		}
		c.mu.Lock()
		s.asleep = false
		if c.checkReceives(); fds[0].Revents != 0 || c.progress() {
			return
		}
	}
}

// prepareSleep fills in the ports' wait objects, and returns how long they may be waited for.
func (c *endpoint) prepareSleep(fds []unix.PollFd) time.Duration {
	s := &c.sleeper
	if s.worked {
		s.worked, s.quietSince = false, now()
	}
	nap, limit := min(max((now()-s.quietSince)/8, shortestNap), longestNap), longestSleep
	if c.broken != nil {
		return limit
	}
	if c.refused {
		limit = nap
	}
	for i, port := range []*libfabric.Port{c.port, c.rma.port} {
		if i == 1 && (!c.rma.active || c.rma.lent) {
			break
		}
		if port.FD < 0 {
			limit = min(limit, nap)
		} else if err := port.TryWait(); err == nil {
			fds[i] = unix.PollFd{Fd: int32(port.FD), Events: unix.POLLIN}
		} else if errors.Is(err, libfabric.ErrAgain) {
			limit = 0
		} else {
			port.FD, limit = -1, 0
		}
	}
	return limit
}
