package mk_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/mk"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func succeeds(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// fails checks err against each want: a part of its text, or an error that it wraps.
func fails(t *testing.T, err error, wants ...any) {
	t.Helper()
	for _, want := range wants {
		target, _ := want.(error)
		if text, ok := want.(string); err == nil || ok && !strings.Contains(err.Error(), text) || !ok && !errors.Is(err, target) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

var classCount atomic.Int32

// register gives the class a new name, so that tests can run more than once in a process.
func register(class *mk.Class) string {
	class.Name = fmt.Sprint("test", classCount.Add(1))
	mk.Register(class)
	return class.Name
}

// A strictClass has two devices, whose memory is reached only by handle. It logs its hooks, and fails the test when
// the promises made to them are broken.
type strictClass struct {
	mk.Class
	t *testing.T

	mu     sync.Mutex
	log    []string
	live   map[*[]byte]int // the device of each allocation
	refuse map[string]error
}

func newStrictClass(t *testing.T) *strictClass {
	c := &strictClass{t: t, live: map[*[]byte]int{}, refuse: map[string]error{}}
	c.Class = mk.Class{
		Count:   func() (int, error) { return 2, c.called("count") },
		Create:  func(a mk.CreateArgs) (any, error) { return fmt.Sprint("card ", a.Index), c.called("create") },
		Destroy: func(mk.DestroyArgs) error { return c.called("destroy") },
		Format:  func(d mk.Device) string { return d.State.(string) },
		Sync:    func(mk.Device) error { return c.called("sync") },
		Alloc:   func(d mk.Device, bytes int) (mk.Memory, error) { return c.alloc("alloc", d, bytes) },
		Free:    func(_ mk.Device, m mk.Memory) error { return c.free("free", m) },
		AllocPinned: func(d mk.Device, bytes int) (mk.Memory, error) {
			m, err := c.alloc("pin", d, bytes)
			m.Host, m.Addr = *m.State.(*[]byte), 0
			return m, err
		},
		FreePinned: func(_ mk.Device, m mk.Memory) error { return c.free("unpin", m) },
		SegmentCreate: func(a mk.SegmentCreateArgs) (mk.Memory, error) {
			if a.Wrap != nil {
				return mk.Memory{}, c.called(fmt.Sprintf("wrap %d+%d", a.Wrap.Offset, a.Bytes))
			}
			return c.alloc("segment", a.Device, a.Bytes)
		},
		SegmentDestroy: func(a mk.SegmentDestroyArgs) error {
			if a.Wrapped {
				return c.called("unwrap")
			}
			return c.free("unsegment", a.Memory)
		},
		Copy: c.copy,
	}
	t.Cleanup(func() {
		if len(c.live) > 0 {
			t.Errorf("%d allocations were not given back", len(c.live))
		}
	})
	return c
}

func (c *strictClass) open() *mk.Kind { return must(mk.Open(register(&c.Class))) }

func (c *strictClass) called(hook string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log = append(c.log, hook)
	return c.refuse[hook]
}

// expect checks the hooks called since the last time.
func (c *strictClass) expect(want string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := strings.Join(c.log, ", "); got != want {
		c.t.Errorf("hooks called: %q, want %q", got, want)
	}
	c.log = nil
}

const deviceAddr = 0x1000

func (c *strictClass) alloc(hook string, d mk.Device, bytes int) (mk.Memory, error) {
	if err := c.called(hook); err != nil {
		return mk.Memory{}, err
	}
	if bytes == 0 && hook != "segment" {
		c.t.Errorf("%s of 0 bytes", hook)
	}
	data := make([]byte, bytes, bytes+16) // never in Go's unaligned blocks for tiny objects
	c.mu.Lock()
	defer c.mu.Unlock()
	c.live[&data] = d.Index
	return mk.Memory{Addr: deviceAddr, State: &data}, nil
}

func (c *strictClass) free(hook string, m mk.Memory) error {
	err := c.called(hook)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.live[m.State.(*[]byte)]; !ok {
		c.t.Errorf("%s of memory that is not allocated", hook)
	}
	delete(c.live, m.State.(*[]byte))
	return err
}

func (c *strictClass) copy(d mk.Device, dst, src mk.Span) error {
	if err := c.called("copy"); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	bytesOf := func(s mk.Span) []byte {
		if host := s.Host(); host != nil {
			return host
		}
		data := s.Memory.State.(*[]byte)
		if index, ok := c.live[data]; !ok || index != d.Index {
			c.t.Error("copy of memory that is freed or on another device")
		}
		return (*data)[s.Offset:][:s.Bytes]
	}
	if dst.Bytes != src.Bytes || dst.Bytes == 0 || dst.Host() != nil && src.Host() != nil ||
		dst.Memory.State == src.Memory.State && max(dst.Offset-src.Offset, src.Offset-dst.Offset) < dst.Bytes {
		c.t.Errorf("copy of %d+%d to %d+%d breaks the hook's rules", src.Offset, src.Bytes, dst.Offset, dst.Bytes)
	}
	copy(bytesOf(dst), bytesOf(src))
	return nil
}
