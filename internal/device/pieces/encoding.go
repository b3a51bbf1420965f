package pieces

import "github.com/gogex/gogex/internal/sys/raw"

// A Set travels as words. Its list has only the entries that it uses, and no offsets for a side that is packed.
//
//	| run | first | count | origin: dst, src | dimensions | packed: 1 for dst, 2 for src | count, dst, src for each dimension | list |
const headWords = 7

// The limits of an encoded Set.
const (
	MaxCount  = 2 << 20  // pieces
	MaxListed = 32 << 10 // pieces, if it has a list
	// MaxEncoded is the longest encoding, in bytes, and MaxEncodedHead the longest without its list.
	MaxEncoded     = MaxEncodedHead + 8*2*MaxListed
	MaxEncodedHead = 8 * (headWords + 3*MaxDims)

	// maxReach is far beyond any buffer, and so small that the offsets of all dimensions can be added.
	maxReach = 1 << 56
	maxBytes = 1 << 61
)

// MostEncoded returns how many of the set's pieces one encoding can take.
func (s Set) MostEncoded() int {
	if s.Listed() {
		return MaxListed
	}
	return MaxCount
}

func (s Set) usedList() []Pair {
	if !s.Listed() {
		return nil
	}
	return s.list[s.first/product(s.dims):][:s.Entries(MaxDims)]
}

func (s Set) sides() (packed, listed int) {
	switch {
	case s.packedDst && s.packedSrc:
		return 3, 0
	case s.packedDst:
		return 1, 1
	case s.packedSrc:
		return 2, 1
	}
	return 0, 2
}

// EncodedLen returns the bytes that Encode fills.
func (s Set) EncodedLen() int {
	_, listed := s.sides()
	return 8 * (headWords + 3*len(s.dims) + listed*len(s.usedList()))
}

// Encode fills aligned memory with a set that is not empty, and is packed on at most one side.
func (s Set) Encode(b []byte) {
	words := raw.Words(b)
	put := func(values ...int) {
		for i, v := range values {
			words[i] = uint64(v)
		}
		words = words[len(values):]
	}
	first := s.first
	if s.Listed() {
		first %= product(s.dims)
	}
	packed, _ := s.sides()
	put(s.Run, first, s.count, s.origin.Dst, s.origin.Src, len(s.dims), packed)
	for _, d := range s.dims {
		put(d.Count, d.DstStride, d.SrcStride)
	}
	for _, p := range s.usedList() {
		if !s.packedDst {
			put(p.Dst)
		}
		if !s.packedSrc {
			put(p.Src)
		}
	}
}

// Decode undoes Encode, and does not keep b. It refuses what is beyond the limits, or could overflow. Whether the pieces
// lie within their buffers is for the caller to check.
func Decode(b []byte) (s Set, ok bool) { return new(Decoder).Decode(b) }

// A Decoder has room for one Set, and so allocates only to grow.
type Decoder struct {
	dims []Dim
	list []Pair
}

// Decode is the function of that name, but its result lasts only until the next call.
func (d *Decoder) Decode(b []byte) (s Set, ok bool) {
	words := raw.Words(b)
	if ok = len(b)%8 == 0 && len(b) <= MaxEncoded; !ok {
		return Set{}, false
	}
	next := func(least, most int) int {
		if ok = ok && len(words) > 0 && int(words[0]) >= least && int(words[0]) <= most; !ok {
			return 1
		}
		v := int(words[0])
		words = words[1:]
		return v
	}
	s.Run, s.first, s.count = next(1, maxReach), next(0, maxBytes), next(1, MaxCount)
	s.origin = Pair{next(-maxReach, maxReach), next(-maxReach, maxReach)}
	d.dims = append(d.dims[:0], make([]Dim, next(0, MaxDims))...)
	s.dims = d.dims
	packed := next(0, 2)
	s.packedDst, s.packedSrc = packed == 1, packed == 2
	room := maxBytes / s.Run // for the counts that are still to come
	for i := range s.dims {
		count := next(1, room)
		most := maxReach / count
		s.dims[i], room = Dim{count, next(-most, most), next(-most, most)}, room/count
	}
	if _, listed := s.sides(); ok && len(words) > 0 {
		d.list = append(d.list[:0], make([]Pair, len(words)/listed)...)
		s.list = d.list
	}
	for i := range s.list {
		if !s.packedDst {
			s.list[i].Dst = next(-maxReach, maxReach)
		}
		if !s.packedSrc {
			s.list[i].Src = next(-maxReach, maxReach)
		}
	}
	entries := max(len(s.list), 1)
	if !ok || len(words) > 0 || entries > room || s.first+s.count > product(s.dims)*entries {
		return Set{}, false
	}
	return s, true
}
