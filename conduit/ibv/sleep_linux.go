package ibv

import (
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
)

var epoch = time.Now()

// clock returns monotonic time, above zero.
func clock() time.Duration { return time.Since(epoch) + 1 }

// waker ends a sleep.
type waker struct {
	fd     int         // an eventfd
	armed  atomic.Bool // set before the poll that precedes a sleep, and read by Wake after it has made work
	woken  atomic.Bool // since the latest poll that looked
	failed bool        // the adapter will not end this sleep
}

func (w *waker) open() (err error) {
	w.fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return os.NewSyscallError("eventfd", err)
}

func (w *waker) close() error {
	if w.fd < 0 {
		return nil
	}
	return unix.Close(w.fd)
}

// alert reports whether a poll is next to a sleep, and so must ask the adapter.
func (w *waker) alert() bool { return w.armed.Load() || w.woken.Load() && w.woken.Swap(false) }

// Arm implements conduit.Conduit.
func (c *rail) Arm() {
	c.waker.armed.Store(true)
	c.waker.failed = c.completions.Arm() != nil
}

// sleep is conduit.Conduit's Sleep for rails that have all been armed.
func sleep(rails ...*rail) {
	var fds [3 * mostRails]unix.PollFd
	due := time.Duration(math.MaxInt64)
	for i, c := range rails {
		events := c.port.device.EventFD
		if c.health.fatal.Load() != nil {
			events = -1 // it may always be ready
		}
		for j, fd := range [...]int{c.completions.FD(), c.waker.fd, events} {
			fds[3*i+j] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
		}
		if next := c.greeter.next.Load(); c.waker.failed {
			due = min(due, clock()+firstPause)
		} else if next != 0 {
			due = min(due, time.Duration(next))
		}
	}
	var limit *unix.Timespec
	if due != math.MaxInt64 {
		limit = new(unix.NsecToTimespec(int64(max(due-clock(), 0))))
	}
	_, _ = unix.Ppoll(fds[:3*len(rails)], limit, nil) // a sleep may end early
	for i, c := range rails {
		acknowledge(c.completions, fds[3*i])
		if fds[3*i+1].Revents != 0 {
			var count uint64
			_, _ = unix.Read(c.waker.fd, raw.BytesOf(&count)) // only to empty it
		}
		if fds[3*i+2].Revents != 0 {
			c.health.news.Store(true)
		}
		c.waker.woken.Store(true)
	}
}

// acknowledge follows a wait for a completion queue's descriptor.
func acknowledge(completions *verbs.Completions, fd unix.PollFd) {
	if fd.Revents&unix.POLLIN != 0 {
		completions.Acknowledge()
	} else if fd.Revents != 0 {
		time.Sleep(firstPause) // the adapter has been removed, and its descriptor is always ready
	}
}

// Disarm implements conduit.Conduit. The adapter stays armed for one more event, which the next Sleep takes.
func (c *rail) Disarm() { c.waker.armed.Store(false) }

// Wake implements conduit.Conduit.
func (c *rail) Wake() {
	if c.waker.armed.Load() {
		c.waker.ring()
	}
}

func (w *waker) ring() {
	one := uint64(1)
	_, _ = unix.Write(w.fd, raw.BytesOf(&one)) // it fails only if it is full, and so readable
}
