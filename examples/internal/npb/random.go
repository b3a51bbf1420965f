// Package npb has the random numbers of the NAS Parallel Benchmarks.
package npb

// Bits is how many each number has.
const Bits = 46

const seed, multiplier = 314159265, 1220703125

// Random is a place in the sequence. Its products wrap at 2^64, which leaves their low bits right.
type Random struct{ x uint64 }

// After returns the place that follows the first so many numbers.
func After(skip int) Random {
	r := Random{seed}
	for power := uint64(multiplier); skip > 0; skip, power = skip/2, power*power {
		if skip%2 == 1 {
			r.x *= power
		}
	}
	return r
}

// Next returns the next number.
func (r *Random) Next() uint64 {
	r.x = r.x * multiplier % (1 << Bits)
	return r.x
}
