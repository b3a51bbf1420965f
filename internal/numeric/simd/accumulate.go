package simd

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

var accumulators = func() (all [numTypes][numOps]Kernel) {
	bitsOfSize := [...]Type{1: Uint8, 2: Uint16, 4: Uint32, 8: Uint64}
	for t := Int8; t < numTypes; t++ {
		for _, op := range []Op{Sum, Prod, Min, Max, And, Or, Xor} {
			if all[t][op] = Lookup(t, op); t.Half() && Supports(t, op) {
				all[t][op] = throughFloat32(t, Lookup(Float32, op))
			}
		}
		// Unlike a copy, a kernel stores whole elements, even if its process is killed.
		or := Lookup(bitsOfSize[t.Size()], Or)
		all[t][Set] = func(dst, _, b unsafe.Pointer, n int) { or(dst, b, b, n) }
	}
	return all
}()

// Accumulator is Lookup for an accumulate. It also has Set and the 16-bit floats, and lacks Avg.
func Accumulator(t Type, op Op) Kernel {
	if t >= numTypes || op >= numOps {
		return nil
	}
	return accumulators[t][op]
}

func throughFloat32(t Type, kernel Kernel) Kernel {
	const step = tile / 4
	widen, narrow := active.widen[t], active.narrow[t]
	return func(dst, a, b unsafe.Pointer, n int) {
		room := raw.Borrow(2 * tile)
		defer room.Return(nil)
		x, y := raw.Data(room.Bytes()), raw.Data(room.Bytes()[tile:])
		for at := 0; at < n; at += step {
			some := min(step, n-at)
			widen(x, unsafe.Add(a, 2*at), some)
			widen(y, unsafe.Add(b, 2*at), some)
			kernel(x, x, y, some)
			narrow(unsafe.Add(dst, 2*at), x, some)
		}
	}
}
