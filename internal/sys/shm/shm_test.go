package shm

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func bytesOf(r *Region) []byte { return unsafe.Slice((*byte)(r.Base()), r.Len()) }

func TestBadSizes(t *testing.T) {
	for _, size := range []int{-1, math.MinInt, math.MaxInt, MaxSize + 1} {
		_, full := Create("bad", size)
		_, sparse := CreateSparse("bad", size)
		for _, err := range []error{full, sparse} {
			if err == nil || !strings.Contains(err.Error(), strconv.Itoa(size)) {
				t.Errorf("size %d: %v", size, err)
			}
		}
	}
	_, err := Create("bad", MaxSize)
	if !errors.Is(err, syscall.ENOMEM) || !strings.Contains(err.Error(), fmt.Sprint(MaxSize, " bytes asked for")) {
		t.Errorf("more than the host has: %v", err)
	}
}

func TestStepsTakeHugePagesWholeOrNotAtAll(t *testing.T) {
	for _, c := range []struct{ huge, done, share, want int }{ // in MiB
		{2, 0, 0, 2}, {2, 6, 7, 6}, {2, 0, 1000, 64}, {1, 2, 0, 2},
		{32, 0, 31, 30}, {32, 30, 1000, 2}, {32, 32, 63, 32}, {32, 32, 1000, 64},
		{512, 0, 0, 2}, {512, 0, 511, 64}, {512, 500, 2000, 12}, {512, 512, 512, 512}, {512, 0, 2000, 512},
	} {
		if got := stepAt(c.done<<20, int64(c.share)<<20, c.huge<<20); got != c.want<<20 {
			t.Errorf("%+v: got %d bytes", c, got)
		}
	}
}

// faults reports whether a store to the first byte does.
func faults(b []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	b[0] = 1
	return false
}

func TestReservedAddressesFault(t *testing.T) {
	addresses := must(Reserve(1 << 36))
	defer Unreserve(addresses)
	if !faults(addresses) || !faults(addresses[len(addresses)-1:]) {
		t.Error("a store went through")
	}
}

func TestMemoryOutlivesAllButItsLastUser(t *testing.T) {
	r := must(Create("shared", 100))
	bytesOf(r)[99] = 7
	fd := must(Dup(r.FD()))
	r.Close()
	peer := must(Map(fd, 100))
	defer peer.Close()
	closedRegions.empty()
	if got := bytesOf(peer)[99]; got != 7 {
		t.Errorf("the peer reads %d", got)
	}
}

func TestClosedAddressesAreWritableAndThenFault(t *testing.T) {
	for _, size := range []int{1, 4097, 2*minStep + 1} {
		r := must(Create("closed", size))
		stale := bytesOf(r)
		CloseFD(must(Dup(r.FD())))
		must(Map(must(Dup(r.FD())), size)).Close()
		if _, err := Map(must(Dup(r.FD())), size+1); err == nil {
			t.Errorf("size %d: mapped a byte too many", size)
		}
		r.Close()
		closedRegions.empty()
		if faults(stale) || faults(stale[size-1:]) {
			t.Errorf("size %d: a reachable region was unmapped", size)
		}
		r.Disown()
		closedRegions.empty()
		next := must(Create("next", size))
		if !faults(stale) || !faults(stale[size-1:]) {
			t.Errorf("size %d: the addresses are still mapped, or are another region's", size)
		}
		next.Close()
	}
}

func TestRegionAvoidsAddressesThatAreTaken(t *testing.T) {
	first := must(Create("first", 1))
	defer first.Close()
	addresses().next = uintptr(first.Base())
	second := must(Create("second", 1))
	defer second.Close()
	if at := uintptr(second.Base()); at <= uintptr(first.Base()) || at >= addresses().end {
		t.Errorf("after a region at %p came one at %#x", first.Base(), at)
	}
}

func BenchmarkCreate(b *testing.B) {
	for _, size := range []int{4 << 10, 1 << 20, 256 << 20} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				must(Create("bench", size)).Close()
			}
		})
	}
}
