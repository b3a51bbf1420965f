package rma

import (
	"errors"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A word of device memory is updated by its owner, with the device's own atomics if its class has them. Otherwise the owner
// copies it out and back under a lock. A neighbour does the work itself only if that takes no driver.

// deviceAtomic does a checked operation on a word of device memory, and returns the old value.
func (st *SegmentTable) deviceAtomic(desc *SegmentDesc, a Addr, x Atomic) (old uint64, err error) {
	if x.Op != Load {
		st.release(a)
	}
	p := place{addr: a, desc: desc}
	if desc.memory != nil || desc.device.offer.Mapped {
		st.reach(&p, x.Type.Size())
		defer p.leave()
	}
	if p.here {
		st.proxy.accumulating[x.Type].RLock()
		old, err = st.applyOnDevice(desc, a.Offset, p.buf, x)
		st.proxy.accumulating[x.Type].RUnlock()
	} else {
		old, err = st.askForAtomic(a, x)
	}
	if err == nil && x.Fetch {
		st.acquire(a)
	}
	return old, err
}

func (st *SegmentTable) askForAtomic(a Addr, x Atomic) (uint64, error) {
	r, old := proxyRequest(proxyAtomic, a, 8), new(uint64)
	r.Args[argSegment] |= x.code() << 32
	r.Args[argSourceSegment], r.Args[argSourceOffset] = x.Value, x.Want
	err := wait(st.startProxyOp(a.Segment.Rank(), &r, raw.BytesOf(old)))
	return *old, err
}

func (st *SegmentTable) serveDeviceAtomic(x *proxyOp) error {
	desc := st.known(x.at.Segment)
	switch {
	case desc == nil:
		return errSegmentClosed
	case desc.device == nil || !Supported(x.atomic.Type, x.atomic.Op):
		return errors.ErrUnsupported
	}
	if err := desc.checkWord(x.at.Offset, x.atomic.Type.Size()); err != nil {
		return err
	}
	old, err := st.deviceAtomic(desc, x.at, x.atomic)
	x.stage = staging.Stage{Bytes: raw.BytesOf(&old)}
	return err
}

// applyOnDevice does an operation on a word that this process has, and wakes whoever waits on it.
func (st *SegmentTable) applyOnDevice(desc *SegmentDesc, offset int64, word memkind.Buf, x Atomic) (old uint64, err error) {
	done, err := memkind.Keep(word)
	if err != nil {
		return 0, err
	}
	defer done()
	span, err := memkind.Span(word)
	if err != nil {
		return 0, err
	}
	err = errors.ErrUnsupported
	if device, has := memkind.DeviceOf(word.Kind()).State.(words.Atomics); has {
		old, err = x.applyWith(device, span)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		old, err = st.applyByCopies(word, x)
	}
	if next, changed := x.next(old); changed && err == nil {
		st.deviceWordChanged(desc, offset, next, nil)
	}
	return old, err
}

func (x Atomic) applyWith(device words.Atomics, word mk.Span) (uint64, error) {
	switch wide := word.Bytes == 8; {
	case wide && x.Op == simd.Set:
		return device.Atomic(word, words.Swap, x.Value, 0)
	case wide && x.Op == simd.Sum && x.Type != simd.Float64:
		return device.Atomic(word, words.Add, x.Value, 0)
	case x.Op == CompareAndSwap:
		return device.Atomic(word, words.CompareAndSwap, x.Value, x.Want)
	}
	for guess := uint64(0); ; {
		next, change := x.next(guess)
		if !change {
			next = guess
		}
		old, err := device.Atomic(word, words.CompareAndSwap, next, guess)
		if err != nil || old == guess || !change {
			return old, err
		}
		guess = old
	}
}

func (st *SegmentTable) applyByCopies(word memkind.Buf, x Atomic) (uint64, error) {
	st.deviceWords.Lock()
	defer st.deviceWords.Unlock()
	old, err := readWord(word)
	if next, change := x.next(old); change && err == nil {
		err = memkind.Copy(word, mk.Of(raw.BytesOf(&next)[:word.Len()]))
	}
	return old, err
}

// readWhole needs no driver that a waiting kernel may have blocked. It keeps clear of applyByCopies, since a class's Copy may
// move a word in parts.
func (st *SegmentTable) readWhole(desc *SegmentDesc, offset int64, word memkind.Buf) (value uint64, err error) {
	load, gpu := Atomic{Op: Load, Type: simd.Uint64}, st.gpus.of(word.Kind())
	if gpu == nil {
		return st.applyByCopies(word, load)
	}
	err = gpu.Inbox().Route(func() (err error) {
		value, err = readWord(word)
		return err
	}, func(words.Copier) (err error) {
		value, err = st.applyOnDevice(desc, offset, word, load)
		return err
	})
	return value, err
}

func readWord(word memkind.Buf) (value uint64, err error) {
	err = memkind.Copy(mk.Of(raw.BytesOf(&value)[:word.Len()]), word)
	return value, err
}

// deviceWordChanged follows a change that the owner's host has made, or been told of. by is the rank's own stream that
// made it, or nil.
func (st *SegmentTable) deviceWordChanged(desc *SegmentDesc, offset int64, value uint64, by *mk.Stream) {
	desc.device.changes.Add(1)
	st.streams.hint(Addr{desc.id, offset}, value, by)
	desc.Changed(offset)
}

// A devicePoll paces the host's looks at a word of device memory. Kernels change that unannounced, so it looks now and then
// even if it has heard nothing.
type devicePoll struct {
	desc        *SegmentDesc
	seen        uint64 // the segment's changes at the last look
	began, next time.Time
}

// The pause between two such looks grows to this.
const maxPollPause = 10 * time.Millisecond

// due reports whether it is time to look, and if so counts that as done.
func (p *devicePoll) due() bool {
	changes, now := p.desc.device.changes.Load(), time.Now()
	if p.began.IsZero() {
		p.began = now
	} else if changes == p.seen && now.Before(p.next) {
		return false
	}
	p.seen, p.next = changes, now.Add(pollPause(now.Sub(p.began)))
	return true
}

func pollPause(waited time.Duration) time.Duration {
	return min(max(waited/8, 20*time.Microsecond), maxPollPause)
}

// deviceLook returns a look at one of this rank's words of device memory, which leaves the latest value in *value.
func (st *SegmentTable) deviceLook(desc *SegmentDesc, offset int64, r Range, value *uint64) look {
	word, poll := desc.memory.Buf.Slice(int(offset), int(offset)+8), devicePoll{desc: desc}
	mapped, _ := memkind.DeviceOf(word.Kind()).State.(words.Mapped)
	hasKernels := memkind.ClassOf(word.Kind()).StreamCreate != nil
	return func(w *engine.Waiter, last bool) (done bool, err error) {
		// An alarm keeps a wait out of any deadlock. Where the kernels are goroutines, those are seen to be at work instead.
		if waited := w.Waited(); hasKernels && (mapped == nil || waited < time.Second) {
			w.Alarm = waited + pollPause(waited)
		} else {
			w.Alarm = 0
		}
		var latest uint64
		switch {
		case mapped != nil:
			latest, err = loadMapped(mapped, word)
		case poll.due() || last:
			latest, err = st.readWhole(desc, offset, word)
		default:
			return false, nil
		}
		if err != nil {
			return false, err
		}
		*value = latest
		return r.has(latest), nil
	}
}

func loadMapped(device words.Mapped, word memkind.Buf) (uint64, error) {
	span, err := memkind.Span(word)
	if err != nil {
		return 0, err
	}
	return device.Load(span)
}
