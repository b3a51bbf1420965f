package mktest

import (
	"sync"
	"time"

	"github.com/gogex/gogex/mk"
)

// gateClass registers a class whose Copy waits until a gate opens. A stream that is to copy to it stops there.
var gateClass = sync.OnceValue(func() string {
	class := &mk.Class{
		Name:   "mktest_gate",
		Create: func(args mk.CreateArgs) (any, error) { return args.Wrap, nil },
		Alloc:  func(mk.Device, int) (mk.Memory, error) { return mk.Memory{}, nil },
		Copy: func(d mk.Device, _, _ mk.Span) error {
			opened, _ := d.State.(chan struct{})
			<-opened
			return nil
		},
	}
	mk.Register(class)
	return class.Name
})

// hold stops a stream until release, which may be repeated. Meanwhile the caller must not allocate, free or enqueue
// copies of ordinary host memory, for drivers may then wait for the stream.
func (c *check) hold(s *mk.Stream) (release func()) {
	c.Helper()
	opened := make(chan struct{})
	gate, err := mk.WrapDevice(gateClass(), 0, opened)
	c.must(err)
	c.finally(gate.Close)
	open := sync.OnceFunc(func() { close(opened) })
	watchdog := time.AfterFunc(patience, func() {
		c.Errorf("a call waited for a held stream for %v", patience)
		open()
	})
	release = sync.OnceFunc(func() {
		if !watchdog.Stop() {
			<-opened
		}
		open()
	})
	c.Cleanup(release)
	b, err := mk.Alloc[byte](gate, 1)
	c.must(err)
	c.copyOn(s, b, mk.Of([]byte{0}))
	return release
}

// pending ends the step if an event behind a hold passes, having given it time to.
func (c *check) pending(e *mk.Event, what string) {
	c.Helper()
	for range 2 {
		if done, err := e.Test(); done || err != nil {
			c.Fatalf("%s: Test gave %v, %v before the stream could have got there", what, done, err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
