package shm

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// A segment's region has a trailer behind its bytes, for what the ranks that map it must share about them.
//
//	| size bytes | padding | trailer: a unit for each 512 KiB, up to a limit |
const (
	trailerUnit  = 2 * raw.CacheLine
	bytesPerUnit = 512 << 10
	maxUnits     = 128
)

func trailerLen(size int) int {
	return min(raw.RoundUp(size, bytesPerUnit)/bytesPerUnit, maxUnits) * trailerUnit
}

func withTrailer(size int) int { return raw.RoundUp(size, trailerUnit) + trailerLen(size) }

// CreateSegment is Create for a region with a trailer, which Len does not count.
func CreateSegment(name string, size int) (*Region, error) {
	err := checkSize(size)
	if err == nil && size >= minStep { // so that a refusal has the caller's number
		_, _, err = hostMemory.admit(size, 0)
	}
	if err != nil {
		return nil, err
	}
	r, err := Create(name, withTrailer(size))
	if err == nil {
		r.size = size
	}
	return r, err
}

// MapSegment is Map for a region from CreateSegment.
func MapSegment(fd, size int) (*Region, error) {
	if err := checkSize(size); err != nil {
		CloseFD(fd)
		return nil, err
	}
	r, err := Map(fd, withTrailer(size))
	if err == nil {
		r.size = size
	}
	return r, err
}

// Trailer returns that of a segment's region. It starts as zeros, and is empty if the segment is.
func (r *Region) Trailer() []byte {
	return raw.At(unsafe.Add(r.base, raw.RoundUp(r.size, trailerUnit)), trailerLen(r.size))
}
