package emu

import (
	"cmp"
	"runtime"
	"sync/atomic"

	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A device's atomics are those of sync/atomic, which its kernels use too.
var _ words.Mapped = (*device)(nil)

const atomicCall = "Atomic"

func (d *device) wordOf(span mk.Span) (operand, error) {
	o, err := d.deviceOperand(atomicCall, span)
	if err == nil && uintptr(raw.Data(o.bytes))%uintptr(span.Bytes) != 0 {
		err = misuse(atomicCall, "the word is misaligned")
	}
	return o, cmp.Or(err, o.checkLive(atomicCall))
}

func (d *device) Load(span mk.Span) (uint64, error) {
	o, err := d.wordOf(span)
	if err != nil {
		return 0, err
	}
	defer runtime.KeepAlive(o)
	return o.word().Load(), nil
}

func (d *device) Atomic(span mk.Span, op words.Op, value, want uint64) (uint64, error) {
	if err := d.begin(atomicCall, Copies); err != nil {
		return 0, err
	}
	o, err := d.wordOf(span)
	defer runtime.KeepAlive(o) // and with it the region
	switch {
	case err != nil:
		return 0, err
	case op == words.Swap:
		return o.word().Swap(value), nil
	case op == words.Add:
		return o.word().Add(value) - value, nil
	case span.Bytes == 4:
		return uint64(compareAndSwap((*atomic.Uint32)(raw.Data(o.bytes)), uint32(want), uint32(value))), nil
	}
	return compareAndSwap(o.word(), want, value), nil
}

func compareAndSwap[T comparable](word interface {
	Load() T
	CompareAndSwap(T, T) bool
}, want, value T,
) T {
	for {
		if old := word.Load(); old != want || word.CompareAndSwap(want, value) {
			return old
		}
	}
}
