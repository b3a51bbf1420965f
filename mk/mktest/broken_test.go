package mktest_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/mktest"
)

// A flaw breaks the emulated class in a way that one step of Run must report.
type flaw struct {
	step, report string
	apply        func(c *mk.Class, emulated mk.Class)
}

func wrongKernel(report string, change func(*mk.ReduceArgs)) flaw {
	return flaw{"reductions", report, func(c *mk.Class, emulated mk.Class) {
		c.Reduce = func(args mk.ReduceArgs) error {
			change(&args)
			return emulated.Reduce(args)
		}
	}}
}

func wrongExposure(report string, change func(*mk.Exposure, mk.Span) error) flaw {
	return flaw{"exposures", report, func(c *mk.Class, emulated mk.Class) {
		c.Expose = func(d mk.Device, s mk.Span) (mk.Exposure, error) {
			x, err := emulated.Expose(d, s)
			err = errors.Join(err, change(&x, s))
			return x, err
		}
	}}
}

// wrongDMABuf gives the test's own binary, which is longer than any segment.
func wrongDMABuf(report string, offset int) flaw {
	return wrongExposure(report, func(x *mk.Exposure, _ mk.Span) (err error) {
		x.Offset = offset
		x.DMABuf, err = os.Open(os.Args[0])
		return err
	})
}

// wrappingMean averages two sources of bytes on the host, in eight bits.
func wrappingMean(emulated mk.Class, args mk.ReduceArgs) error {
	n := args.Dst.Bytes
	both := mk.Memory{Host: make([]byte, 2*n)}
	first, second := mk.Span{Memory: both, Bytes: n}, mk.Span{Memory: both, Offset: n, Bytes: n}
	err := errors.Join(emulated.Copy(args.Device, first, args.Sources[0]), emulated.Copy(args.Device, second, args.Sources[1]))
	for i := range n {
		both.Host[i] = (both.Host[i] + both.Host[n+i]) / 2
	}
	return errors.Join(err, emulated.Copy(args.Device, args.Dst, first))
}

var flaws = map[string]flaw{
	"unzeroed segment": {"segments", "not zeroed", func(c *mk.Class, emulated mk.Class) {
		c.SegmentCreate = func(args mk.SegmentCreateArgs) (mk.Memory, error) {
			m, err := emulated.SegmentCreate(args)
			if args.Wrap != nil || args.Bytes < 4096 || err != nil {
				return m, err
			}
			last := mk.Span{Memory: m, Offset: args.Bytes - 1, Bytes: 1}
			return m, emulated.Copy(args.Device, last, mk.Span{Memory: mk.Memory{Host: []byte{1}}, Bytes: 1})
		}
	}},
	// As on a GPU, the next blocking copy is ordered after it, but no stream is.
	"copy that lands late": {"copies_land", "before the data had landed", func(c *mk.Class, emulated mk.Class) {
		var mu sync.Mutex
		land := func() error { return nil }
		c.Copy = func(d mk.Device, dst, src mk.Span) error {
			mu.Lock()
			defer mu.Unlock()
			err := land()
			if land = func() error { return nil }; src.Host() == nil {
				return errors.Join(err, emulated.Copy(d, dst, src))
			}
			src = mk.Span{Memory: mk.Memory{Host: bytes.Clone(src.Host())}, Bytes: src.Bytes}
			land = func() error { return emulated.Copy(d, dst, src) }
			return err
		}
	}},
	"copy that ignores an offset": {"stream_copies", "copies from", func(c *mk.Class, emulated mk.Class) {
		c.CopyAsync = func(d mk.Device, stream any, dst, src mk.Span) error {
			src.Offset &^= 3
			return emulated.CopyAsync(d, stream, dst, src)
		}
	}},
	"unordered stream": {"stream_order", "in order", func(c *mk.Class, emulated mk.Class) {
		c.CopyAsync = func(d mk.Device, stream any, dst, src mk.Span) error {
			if dst.Bytes < 4096 {
				return emulated.Copy(d, dst, src)
			}
			return emulated.CopyAsync(d, stream, dst, src)
		}
	}},
	"wait that does nothing": {"stream_waits", "before the stream could have", func(c *mk.Class, emulated mk.Class) {
		c.StreamWaitEvent = func(mk.Device, any, any) error { return nil }
		c.EventQuery = func(d mk.Device, event any) (bool, error) { // so that a busy machine hides nothing
			return true, emulated.EventWait(d, event)
		}
	}},
	"hold that does nothing": {"events", "went past a hold", func(c *mk.Class, emulated mk.Class) {
		c.CopyAsync = func(d mk.Device, _ any, dst, src mk.Span) error { return emulated.Copy(d, dst, src) }
		c.Hold = func(mk.Device, any) (any, error) { return nil, nil }
		c.Release, c.HoldDestroy = func(mk.Device, any) error { return nil }, nil
		c.EventQuery = func(mk.Device, any) (bool, error) { return false, errors.ErrUnsupported }
	}},
	"copy that waits for streams": {"held_stream", "waited for a held stream", func(c *mk.Class, emulated mk.Class) {
		mktest.SetPatience(200 * time.Millisecond)
		c.Copy = func(d mk.Device, dst, src mk.Span) error {
			return errors.Join(emulated.Sync(d), emulated.Copy(d, dst, src))
		}
	}},
	"guard that is ignored": {"guarded_copies", "a guarded copy", func(c *mk.Class, emulated mk.Class) {
		c.GuardedCopy = func(a mk.GuardedCopyArgs) error { return emulated.CopyAsync(a.Device, a.Stream, a.Dst, a.Src) }
	}},
	"list that is cut short": {"pieces", "pieces from", func(c *mk.Class, emulated mk.Class) {
		c.CopyPieces = func(a mk.CopyPiecesArgs) error {
			if a.List.Bytes != 0 && len(a.Dims) == 0 && a.Count > 1 {
				a.Count--
			}
			return emulated.CopyPieces(a)
		}
	}},
	"pieces that ignore their guard": {"pieces", "guarded pieces", func(c *mk.Class, emulated mk.Class) {
		c.CopyPieces = func(a mk.CopyPiecesArgs) error {
			a.Number = 0
			return emulated.CopyPieces(a)
		}
	}},
	"failing export": {"exports", "Export failed", func(c *mk.Class, _ mk.Class) {
		c.Export = func(mk.Device, mk.Span) (mk.Handle, error) { return mk.Handle{}, errors.New("no handle") }
	}},
	"failing exposure": wrongExposure("Expose failed", func(*mk.Exposure, mk.Span) error { return errors.New("no") }),
	"empty exposure": wrongExposure("neither", func(x *mk.Exposure, _ mk.Span) error {
		x.Addr = 0
		return nil
	}),
	"address that ignores an offset": wrongExposure("address of other memory", func(x *mk.Exposure, s mk.Span) error {
		x.Addr -= uintptr(s.Offset)
		return nil
	}),
	"dma-buf of other memory":   wrongDMABuf("other bytes", 0),
	"dma-buf that is too short": wrongDMABuf("not within", 1<<40),
	"size that overflows": {"bad_input", "absurd size succeeded", func(c *mk.Class, emulated mk.Class) {
		c.Alloc = func(d mk.Device, n int) (mk.Memory, error) { return emulated.Alloc(d, max(int(int32(n)), 1)) }
	}},
	"leaked events": {"(events|given_back)", "still in use", func(c *mk.Class, _ mk.Class) { c.EventDestroy = nil }},
	"no kernel runs": {"reductions", "declined every reduction", func(c *mk.Class, _ mk.Class) {
		c.Reduce = func(mk.ReduceArgs) error { return errors.ErrUnsupported }
	}},
	"kernel with the wrong sign": wrongKernel("Min of 2 sources of uint16", func(args *mk.ReduceArgs) {
		if args.Type == mk.TypeUint16 {
			args.Type = mk.TypeInt16
		}
	}),
	"kernel with the wrong order": wrongKernel("Sum of 3 sources of float64", func(args *mk.ReduceArgs) {
		slices.Reverse(args.Sources)
	}),
	"mean that wraps": {"reductions", "Avg of 2 sources of uint8", func(c *mk.Class, emulated mk.Class) {
		c.Mean = func(args mk.ReduceArgs) error {
			if args.Type != mk.TypeUint8 || len(args.Sources) != 2 {
				return emulated.Mean(args)
			}
			return errors.Join(emulated.Sync(args.Device), wrappingMean(emulated, args))
		}
	}},
	"fill that stops short": {"fills", "a fill of", func(c *mk.Class, emulated mk.Class) {
		c.Fill = func(args mk.FillArgs) error {
			args.Dst.Bytes = max(args.Dst.Bytes-len(args.Pattern), len(args.Pattern))
			return emulated.Fill(args)
		}
	}},
	"launch that drops offsets": {"kernels", "offsets of 3 and 11", func(c *mk.Class, emulated mk.Class) {
		c.KernelLaunch = func(args mk.KernelLaunchArgs) error {
			args.Arguments[0].Buf.Offset = 0
			return emulated.KernelLaunch(args)
		}
	}},
	"more free than there is": {"mem_info", "2 bytes free of 1", func(c *mk.Class, _ mk.Class) {
		c.MemInfo = func(mk.Device) (int, int, error) { return 2, 1, nil }
	}},
	"kernel that drops a source": wrongKernel("And of 16 sources", func(args *mk.ReduceArgs) {
		if args.Op == mk.And {
			args.Sources = args.Sources[:min(len(args.Sources), 15)]
		}
	}),
}

const flawVariable = "GOGEX_TEST_FLAW"

// Each flaw is checked in a child process, whose test fails.
func TestBrokenClassesFail(t *testing.T) {
	if name := os.Getenv(flawVariable); name != "" {
		mktest.Run(t, variant(flaws[name].apply))
		return
	}
	for name, flaw := range flaws {
		t.Run(name, func(t *testing.T) {
			if flaw.report == "address of other memory" {
				testenv.Linux(t) // elsewhere the address is not read
			}
			t.Parallel()
			expectFailure(t, flawVariable+"="+name, "^TestBrokenClassesFail$/^"+flaw.step+"$", flaw.report)
		})
	}
}

func TestBadSpecsFail(t *testing.T) {
	if spec := os.Getenv(flawVariable); spec != "" {
		mktest.Run(t, spec)
		return
	}
	for spec, report := range map[string]string{
		"none": "unknown class", "emu:4": "there is no device 4", "emu:x": "not a device's number",
	} {
		expectFailure(t, flawVariable+"="+spec, "^TestBadSpecsFail$", report)
	}
}

func expectFailure(t *testing.T, variable, tests, report string) {
	t.Helper()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=1m", "-test.run="+tests)
	child.Env = append(os.Environ(), variable)
	out, err := child.CombinedOutput()
	if child.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), report) {
		t.Errorf("the check ended with %v, want a failure that says %q:\n%s", err, report, out)
	}
}
