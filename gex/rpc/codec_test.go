package rpc

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/mk"
)

type (
	table struct{ Next *table }
	nest  []nest
	base  struct{ Inner int }
	// stamped has time.Time's marshalling methods, which know nothing of N.
	stamped struct {
		time.Time
		N int
	}
	everything struct {
		base
		Flag    bool
		Small   int8
		Big     uint64
		Real    float32
		Complex complex128
		Text    string
		Bytes   []byte
		Digest  [3]byte
		Grid    [2][]int
		Table   map[[2]int]*string
		List    *table
		Twice   **int
		Any     any
		Ptr     gex.Ptr[int64]
		Halves  []mk.Float16
		Brain   mk.BFloat16
		Stamped stamped
		Addr    netip.Addr
		Number  *big.Int
		Raw     msgpack.RawMessage
		Nothing []struct{}
		Err     error
		Skipped chan int `msgpack:"-"`
	}
)

func sample() everything {
	text := "pointed to"
	ptr, _ := gex.Unpack[int64](1<<62 | 1<<40 | 8)
	return everything{
		base: base{7}, Flag: true, Small: -128, Big: math.MaxUint64, Real: 1.5, Complex: 1 - 2i, Text: "é\xff",
		Bytes: []byte{}, Digest: [3]byte{1, 2, 3}, Grid: [2][]int{nil, {math.MinInt64}},
		Table: map[[2]int]*string{{1, 2}: &text, {3, 4}: nil}, List: &table{&table{}}, Twice: new(*int),
		Any: map[string]any{"a": []any{1, uint8(2), nil, "x", []byte{3}, time.Second}, "b": [][]float64{{1}}},
		Ptr: ptr, Halves: []mk.Float16{mk.NewFloat16(0.5)}, Brain: mk.NewBFloat16(3),
		Stamped: stamped{time.Unix(5, 6).UTC(), 9}, Addr: netip.MustParseAddr("192.0.2.1"), Number: big.NewInt(-5),
		Raw: msgpack.RawMessage{0x92, 1, 2}, Nothing: make([]struct{}, 3),
	}
}

func planOf[T any](t testing.TB) *plan {
	pl := newPlanner()
	p := pl.plan(reflect.TypeFor[T]())
	if pl.err != nil {
		t.Fatal(pl.err)
	}
	return p
}

func roundTrip[T any](t *testing.T, v T, limit int) (got T, err error) {
	p := planOf[T](t)
	data, err := encode(p, &v, limit)
	if err != nil {
		return got, err
	}
	if err := decode(p, &got, data, limit); err != nil {
		t.Fatalf("the receiver refused a %T that the sender let through: %v", v, err)
	}
	return got, nil
}

func TestValuesArriveEqual(t *testing.T) {
	for _, want := range []everything{{}, sample()} {
		if got, err := roundTrip(t, want, 1<<20); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
	got, err := roundTrip(t, []error{nil, fmt.Errorf("it is %w", gex.ErrClosed)}, 1<<20)
	if err != nil || got[0] != nil || !errors.Is(got[1], gex.ErrClosed) || got[1].Error() != "it is closed" {
		t.Errorf("errors arrived as %v, %v", got, err)
	}
}

func TestEmbeddedMethodsLoseNothingInSilence(t *testing.T) {
	type untimed struct {
		time.Time `msgpack:"-"`
		N         int
	}
	if got, err := roundTrip(t, untimed{N: 4}, 1<<10); err != nil || got.N != 4 {
		t.Errorf("got %+v, %v", got, err)
	}
	type secretive struct {
		time.Time
		N      int
		secret int
	}
	pl := newPlanner()
	if pl.plan(reflect.TypeOf(secretive{secret: 1})); !errors.Is(pl.err, errors.ErrUnsupported) {
		t.Errorf("a type whose own methods might be passed over gave %v", pl.err)
	}
}

func TestBigFloatKeepsItsPrecision(t *testing.T) {
	want := new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3))
	if got, err := roundTrip(t, want, 1<<10); err != nil || got.Cmp(want) != 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestSenderRefusesWhatReceiverWould(t *testing.T) {
	refused := 0
	for limit := 1; limit < 2000; limit++ {
		if _, err := roundTrip(t, sample(), limit); errors.Is(err, gex.ErrBounds) {
			refused++
		}
	}
	if refused < int(reflect.TypeFor[everything]().Size()) || refused == 1999 {
		t.Errorf("%d limits refused the sample", refused)
	}
}

func errOf[T any](t *testing.T, v T) error {
	_, err := roundTrip(t, v, 1<<20)
	return err
}

func nested(depth int) (n nest) {
	for range depth {
		n = nest{n}
	}
	return n
}

type panicky struct{}

func (panicky) MarshalBinary() ([]byte, error) { panic("no bytes") }
func (*panicky) UnmarshalBinary([]byte) error  { return nil }

func TestBadValues(t *testing.T) {
	ring, slice, table, doubling := new(table), nest{nil}, map[string]any{}, nest{}
	ring.Next, slice[0], table["self"] = ring, slice, table
	for range 100 {
		doubling = nest{doubling, doubling}
	}
	for name, c := range map[string]struct {
		err, want error
		text      string
	}{
		"pointer cycle": {errOf(t, ring), gex.ErrBounds, "cyclic"},
		"slice cycle":   {errOf(t, slice), gex.ErrBounds, "cyclic"},
		"map cycle":     {errOf(t, table), gex.ErrBounds, "cyclic"},
		"too deep":      {errOf(t, nested(maxDepth+1)), gex.ErrBounds, "1000 levels"},
		"shared parts":  {errOf(t, doubling), gex.ErrBounds, "1048576 bytes"},
		"in memory":     {errOf(t, make([]int64, 1<<17)), gex.ErrBounds, "1048576 bytes"},
		"on the wire": {errOf(t, make([]struct {
			F          float32
			A, B, C, D bool
		}, 1<<17-100)), gex.ErrBounds, "1048576 bytes"},
		"empty parts":   {errOf(t, make([]struct{}, 1<<40)), gex.ErrBounds, "1048576 bytes"},
		"struct in any": {errOf[any](t, base{}), errors.ErrUnsupported, "rpc.base"},
		"panic":         {errOf(t, panicky{}), nil, "panic: no bytes"},
	} {
		if c.err == nil || c.want != nil && !errors.Is(c.err, c.want) || !strings.Contains(c.err.Error(), c.text) {
			t.Errorf("%s: got %v, want %v and %q", name, c.err, c.want, c.text)
		}
	}
	if err := errOf(t, nested(maxDepth)); err != nil {
		t.Errorf("at the greatest depth: %v", err)
	}
}

func TestBadTypes(t *testing.T) {
	for _, v := range []any{
		make(chan int), []func(){}, struct{ hidden int }{}, map[string]fmt.Stringer{}, struct{ *base }{},
	} {
		pl := newPlanner()
		if pl.plan(reflect.TypeOf(v)); !errors.Is(pl.err, errors.ErrUnsupported) {
			t.Errorf("%T: %v", v, pl.err)
		}
	}
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func checkRefused[T any](t *testing.T, data []byte) {
	t.Helper()
	var err error
	p := planOf[T](t)
	spent := allocated(func() { err = decode(p, new(T), data, defaultMaxSize) })
	if !errors.Is(err, gex.ErrBounds) || spent > 1<<20 {
		t.Errorf("%d bytes for a %v: allocated %d bytes, and gave %v", len(data), p.typ, spent, err)
	}
}

func TestClaimsAreRefusedBeforeAllocation(t *testing.T) {
	checkRefused[[]int64](t, []byte{0xdd, 1, 0, 0, 0})
	checkRefused[[]byte](t, []byte{0xc6, 8, 0, 0, 0})
	checkRefused[string](t, []byte{0xdb, 8, 0, 0, 0})
	checkRefused[map[int]int](t, []byte{0xdf, 0, 16, 0, 0})
	checkRefused[[][1 << 20]byte](t, append([]byte{0xdc, 0, 100}, make([]byte, 100)...))
	checkRefused[*[1 << 24]byte](t, []byte{0x91, 0})
	checkRefused[nest](t, append(bytes.Repeat([]byte{0xdc, 16, 0}, 900), make([]byte, 4096)...)) // each level alone fits
	checkRefused[nest](t, bytes.Repeat([]byte{0x91}, 1<<20))
	checkRefused[msgpack.RawMessage](t, append([]byte{0xc6, 0, 16, 0, 0}, bytes.Repeat([]byte{0x91}, 1<<20)...))
}

// FuzzDecode checks that any bytes give an error or a value that can be sent again, in proportionate memory.
func FuzzDecode(f *testing.F) {
	p, value := planOf[everything](f), sample()
	value.Err = &gex.PeerError{Rank: 1, Err: gex.ErrClosed}
	for _, v := range []everything{{}, value} {
		data, err := encode(p, &v, defaultMaxSize)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
		f.Add(data[:len(data)/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var v everything
		var err error
		spent := allocated(func() { err = decode(p, &v, data, defaultMaxSize) })
		if spent > 4<<20+1000*uint64(len(data)) {
			t.Fatalf("%d bytes took %d of memory", len(data), spent)
		}
		if err == nil {
			if _, err = encode(p, &v, defaultMaxSize); err != nil && !strings.Contains(err.Error(), "marshalling") {
				t.Fatalf("what was accepted cannot be sent: %v", err)
			}
		} else if strings.Contains(err.Error(), "panic: ") && !strings.Contains(err.Error(), "unmarshalling") {
			t.Fatal(err)
		}
		if len(data) > 0 && wire.DecodeError(data) == nil {
			t.Fatal("a fault became a success")
		}
	})
}
