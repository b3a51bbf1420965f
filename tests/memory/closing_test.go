package memory

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

const (
	mark = 7
	long = 1 << 17 // words
)

// A read returns the words that it has fetched from p, in one of the ways that there are.
type read func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, own *gex.Segment[uint64]) ([]uint64, error)

func one(word uint64, err error) ([]uint64, error) { return []uint64{word}, err }

func batched(c *gex.Client, add func(*gex.Batch)) error {
	b := c.NewBatch()
	add(b)
	return b.Wait(context.Background())
}

var reads = map[string]read{
	"GetVal": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, _ *gex.Segment[uint64]) (_ []uint64, err error) {
		buf[0], err = gex.GetVal(c, p)
		return buf[:1], err
	},
	"short Get": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return buf[:256], gex.Get(c, buf[:256], p)
	},
	"long Get": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return buf, gex.Get(c, buf, p)
	},
	"GetNBI": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return buf[:256], batched(c, func(b *gex.Batch) { gex.GetNBI(b, buf[:256], p) })
	},
	"strided": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		dim := gex.Dim{Count: len(buf) / 64, DstStride: 1, SrcStride: 64}
		return buf[:dim.Count], batched(c, func(b *gex.Batch) { gex.GetStridedNBI(b, buf, p, dim) })
	},
	"Copy": func(c *gex.Client, p gex.Ptr[uint64], buf []uint64, own *gex.Segment[uint64]) ([]uint64, error) {
		return own.Local(), gex.Copy(c, own.At(0), p, len(buf))
	},
	"CopyNBI": func(c *gex.Client, p gex.Ptr[uint64], _ []uint64, own *gex.Segment[uint64]) ([]uint64, error) {
		return own.Local()[:128], batched(c, func(b *gex.Batch) { gex.CopyNBI(b, own.At(0), p, 128) })
	},
	"Load": func(c *gex.Client, p gex.Ptr[uint64], _ []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return one(gex.Load(c, p))
	},
	"FetchAdd": func(c *gex.Client, p gex.Ptr[uint64], _ []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return one(gex.FetchAdd(c, p, 0))
	},
	"CompareAndSwap": func(c *gex.Client, p gex.Ptr[uint64], _ []uint64, _ *gex.Segment[uint64]) ([]uint64, error) {
		return one(gex.CompareAndSwap(c, p, 1, 2))
	},
}

func TestReadThatLosesToCloseGetsErrClosed(t *testing.T) {
	onEachPath(t, func(t *testing.T, j *job) {
		c, buf := j.ranks[0], make([]uint64, long)
		own := must(gex.NewSegment[uint64](c, mk.Host, len(buf)))
		for name, read := range reads {
			for end := time.Now().Add(100 * time.Millisecond); time.Now().Before(end); {
				s, closed := segment[uint64](j, len(buf), mark), make(chan error, 1)
				time.AfterFunc(100*time.Microsecond, func() { closed <- s.Close() })
				got, err := read(c, s.At(0), buf, own)
				for ; err == nil; got, err = read(c, s.At(0), buf, own) {
					if got[0] != mark || got[len(got)-1] != mark {
						t.Errorf("%s gave %d ... %d and no error", name, got[0], got[len(got)-1])
						end = time.Now()
						break
					}
				}
				if ok(<-closed); err != nil && !errors.Is(err, gex.ErrClosed) {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
	})
}

// A long transfer waits in its sender's queue while the target is stalled, and its source is closed meanwhile.
func TestCloseLetsTransfersFromTheSegmentFinish(t *testing.T) {
	const n = 2 << 20
	for name, start := range map[string]func(c *gex.Client, dst gex.Ptr[uint64], src *gex.Segment[uint64]) gex.Event{
		"CopyNB": func(c *gex.Client, dst gex.Ptr[uint64], src *gex.Segment[uint64]) gex.Event {
			return gex.CopyNB(c, dst, src.At(0), n)
		},
		"PutNB": func(c *gex.Client, dst gex.Ptr[uint64], src *gex.Segment[uint64]) gex.Event {
			return gex.PutNB(c, dst, src.Local())
		},
		"PutNBI": func(c *gex.Client, dst gex.Ptr[uint64], src *gex.Segment[uint64]) gex.Event {
			b := c.NewBatch()
			gex.PutNBI(b, dst, src.Local())
			return b.Event()
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, 2, gex.Config{RMAOverMessages: true})
			dst, src := segment[uint64](j, n, 0), must(gex.NewSegment[uint64](j.ranks[0], mk.Host, n))
			copy(src.Local(), slices.Repeat([]uint64{mark}, n))
			resume := j.stall()
			event := start(j.ranks[0], dst.At(0), src)
			time.AfterFunc(20*time.Millisecond, resume)
			ok(src.Close())
			ok(event.Wait(t.Context()))
			if i := slices.Index(dst.Local(), 0); i >= 0 {
				t.Errorf("zeros arrived from word %d on", i)
			}
		})
	}
}

// Rank 0 copies from rank 1's segment, which it maps, to wrapped memory of a stalled rank.
func TestCopyOutlivesANeighboursClose(t *testing.T) {
	const n = 2 << 20
	j := newJob(t, 3, mapped)
	got := make([]uint64, n)
	dst, src := must(gex.WrapSegment(j.ranks[1], mk.Of(got))), must(gex.NewSegment[uint64](j.ranks[2], mk.Host, n))
	copy(src.Local(), slices.Repeat([]uint64{mark}, n))
	must(gex.GetVal(j.ranks[0], dst.At(0)))
	resume := j.stall()
	event := gex.CopyNB(j.ranks[0], dst.At(0), src.At(0), n)
	ok(src.Close())
	runtime.GC()
	resume()
	ok(event.Wait(t.Context()))
	if i := slices.Index(got, 0); i >= 0 {
		t.Errorf("zeros arrived from word %d on", i)
	}
}
