package simd

import "unsafe"

// SupportsComplex reports whether complex numbers have a reduction.
func SupportsComplex(op Op) bool { return op == Sum || op == Prod || op == Avg }

// SetComplex is Set for complex numbers whose two parts are of a type. Sum and Avg take the parts for separate floats.
func (r *Reducer) SetComplex(part Type, op Op, members int) {
	if op != Prod {
		r.Set(part, op, members)
		return
	}
	r.change(part, op, members)
	r.element = Invalid // so that no later Set keeps this kernel
	r.Size, r.Wide, r.kernel = 2*r.Size, 2*r.Wide, complexProd[float64]
	if part == Float32 {
		r.kernel = complexProd[float32]
	}
}

// complexProd works in float64, as Go's * does. Converting each product rounds it, which forbids the fused multiply-add
// that the compiler would use on some processors and not on others.
func complexProd[T float](dst, a, b unsafe.Pointer, n int) {
	d, x, y := view[[2]T](dst, n), view[[2]T](a, n), view[[2]T](b, n)
	for i := range d {
		p, q, r, s := float64(x[i][0]), float64(x[i][1]), float64(y[i][0]), float64(y[i][1])
		d[i][0], d[i][1] = T(float64(p*r)-float64(q*s)), T(float64(p*s)+float64(q*r))
	}
}
