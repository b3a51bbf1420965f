package mktest_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/mk/mktest"
)

var variants atomic.Int64

// variant registers a changed copy of the emulated class, and returns its name.
func variant(change func(c *mk.Class, emulated mk.Class)) string {
	classes := mk.Classes()
	emulated := classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == "emu" })]
	c := emulated
	change(&c, emulated)
	c.Name = fmt.Sprint("variant_", variants.Add(1))
	mk.Register(&c)
	return c.Name
}

func TestHost(t *testing.T) { mktest.Run(t, "host") }

func TestEmu(t *testing.T) { mktest.Run(t, "emu:3") }

func TestOptionalHooksMayBeMissing(t *testing.T) {
	for name, change := range map[string]func(*mk.Class, mk.Class){
		"streams":    func(c *mk.Class, _ mk.Class) { c.StreamCreate = nil },
		"allocation": func(c *mk.Class, _ mk.Class) { c.Alloc, c.AllocAsync, c.AllocPinned = nil, nil, nil },
		"sharing and stream-ordered allocation": func(c *mk.Class, _ mk.Class) {
			c.PeerAccess, c.Export, c.Count, c.AllocAsync = nil, nil, nil, nil
		},
		"work on streams":   func(c *mk.Class, _ mk.Class) { c.CopyAsync, c.Reduce, c.FreeAsync, c.Fill = nil, nil, nil, nil },
		"fills and kernels": func(c *mk.Class, _ mk.Class) { c.Fill, c.MemInfo, c.KernelForm, c.KernelLaunch = nil, nil, "", nil },
		"queries and waits": func(c *mk.Class, _ mk.Class) {
			c.EventQuery, c.StreamWaitEvent, c.Sync = nil, nil, nil
		},
		"pieces": func(c *mk.Class, _ mk.Class) { c.CopyPieces = nil },
		"holds":  func(c *mk.Class, _ mk.Class) { c.Hold = nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mktest.Run(t, variant(change))
		})
	}
}

func TestOptionalHooksMayDecline(t *testing.T) {
	mktest.Run(t, variant(func(c *mk.Class, emulated mk.Class) {
		c.Create = func(args mk.CreateArgs) (any, error) {
			args.Wrap = emu.Options{NoIPC: true, NoPeerAccess: true, NoHolds: true}
			return emulated.Create(args)
		}
		c.CopyPieces = func(args mk.CopyPiecesArgs) error {
			if args.Bytes%8 == 0 {
				return errors.ErrUnsupported
			}
			return emulated.CopyPieces(args)
		}
		c.Reduce = func(args mk.ReduceArgs) error {
			if args.Type == mk.TypeFloat64 {
				return errors.ErrUnsupported
			}
			return emulated.Reduce(args)
		}
	}))
}

func minimal(c *mk.Class, _ mk.Class) {
	bytesOf := func(s mk.Span) []byte {
		if memory, onDevice := s.Memory.State.([]byte); onDevice {
			return memory[s.Offset:][:s.Bytes]
		}
		return s.Host()
	}
	*c = mk.Class{
		SegmentCreate: func(args mk.SegmentCreateArgs) (mk.Memory, error) {
			if args.Bytes > 1<<30 {
				return mk.Memory{}, errors.New("out of memory")
			}
			return mk.Memory{State: make([]byte, args.Bytes)}, nil
		},
		SegmentDestroy: func(mk.SegmentDestroyArgs) error { return nil },
		Copy: func(_ mk.Device, dst, src mk.Span) error {
			copy(bytesOf(dst), bytesOf(src))
			return nil
		},
	}
}

func TestMinimalClass(t *testing.T) { mktest.Run(t, variant(minimal)) }
