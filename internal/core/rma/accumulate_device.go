package rma

import (
	"errors"

	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// An accumulate on a device is done by the owner, a chunk at a time. It copies the elements out, combines them and copies them
// back, under a lock that its atomics of that type share. Where neighbours do their own atomics, it uses atomics too.

// accumulateOnDevice adds an accumulate that has been checked. It keeps src and set.
func (b *Batch) accumulateOnDevice(desc *SegmentDesc, src []byte, set pieces.Set, x Atomic) {
	st := b.Table
	st.lend(src)
	b.trackDevice(st.queueDeviceWork(func() error {
		return accessError("accumulate", desc.at(set.First().Dst), set.Bytes(), st.accumulateChunks(desc, src, set, x))
	}))
}

func (st *SegmentTable) accumulateChunks(desc *SegmentDesc, src []byte, set pieces.Set, x Atomic) (err error) {
	most := min(staging.StageBytes, set.MostEncoded()*set.Run)
	if !set.Disjoint() {
		most = min(most, set.Run) // or a piece would not see what an earlier one has done
	}
	loan := raw.Borrow(min(most, set.Bytes()))
	defer loan.Return(nil)
	for done := 0; done < set.Bytes(); {
		some := set.Part(done, most)
		done += some.Bytes()
		data := loan.Bytes()[:some.Bytes()]
		if pieces.Copy(data, src, some.Gather()); desc.memory != nil {
			err = st.accumulateOwn(desc.at(0), data, some.Scatter(), x)
		} else {
			r := proxyRequest(proxyAccumulate, desc.at(0), len(data))
			r.Args[argSegment], r.Payload = r.Args[argSegment]|x.code()<<32, data
			err = wait(st.startProxyPieces(desc.id.Rank(), &r, some.Scatter(), nil))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// accumulateOwn does a chunk, whose pieces count from a, lie end to end in data, and do not overlap.
func (st *SegmentTable) accumulateOwn(a Addr, data []byte, set pieces.Set, x Atomic) error {
	desc := st.known(a.Segment)
	if desc == nil {
		return errSegmentClosed
	}
	if desc.device == nil || a.Offset != 0 || !desc.admits(set, x) {
		return wire.ErrMalformed
	}
	_, high := set.Extent()
	target, err := st.ownBuf(a, high.Dst)
	if err != nil {
		return err
	}
	defer desc.device.changes.Add(1)
	if device, mapped := memkind.DeviceOf(target.Kind()).State.(words.Mapped); mapped && x.Type.Size() >= 4 {
		if err := accumulateWith(device, target, data, set, x); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return st.accumulateByCopies(target, data, set, x)
}

func accumulateWith(device words.Mapped, target memkind.Buf, data []byte, set pieces.Set, x Atomic) error {
	done, err := memkind.Keep(target)
	if err != nil {
		return err
	}
	defer done()
	span, err := memkind.Span(target)
	if err != nil {
		return err
	}
	word := mk.Span{Memory: span.Memory, Bytes: x.Type.Size()}
	for to, from := range set.All {
		for at := 0; at < set.Run; at += word.Bytes {
			word.Offset, x.Value = span.Offset+to+at, wordAt(data[from+at:], word.Bytes)
			if _, err := x.applyWith(device, word); err != nil {
				return err
			}
		}
	}
	return nil
}

func (st *SegmentTable) accumulateByCopies(target memkind.Buf, data []byte, set pieces.Set, x Atomic) error {
	stage := memkind.Staging(target.Kind()).Get(len(data))
	defer stage.Release()
	st.Staged.Add(len(data))
	st.proxy.accumulating[x.Type].Lock()
	defer st.proxy.accumulating[x.Type].Unlock()
	if x.Type == simd.Uint64 && st.gpus.of(target.Kind()) == nil { // see readWhole
		st.deviceWords.Lock()
		defer st.deviceWords.Unlock()
	}
	if err := st.serveCopy(mk.Of(stage.Bytes), target, set.Reversed()); err != nil {
		return err
	}
	for at := 0; at < len(data); at += maxHold {
		p := raw.Data(stage.Bytes[at:])
		simd.Accumulator(x.Type, x.Op)(p, p, raw.Data(data[at:]), min(maxHold, len(data)-at)>>x.Type.Shift())
	}
	return st.serveCopy(target, mk.Of(stage.Bytes), set)
}
