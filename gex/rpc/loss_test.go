package rpc

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

type account struct {
	Owner   string
	balance int
}

func TestUnexportedFieldIsRefusedByName(t *testing.T) {
	type (
		count   int
		wrapped struct{ account }
		dated   struct {
			time.Time
			note string
		}
		failed struct {
			N int
			error
		}
		counted struct {
			N int
			count
		}
	)
	for _, c := range []struct {
		value any
		field string
	}{
		{account{balance: 1}, "balance"},
		{map[string][]*struct{ Accounts [2]account }{}, "balance"},
		{map[account]int{}, "balance"},
		{wrapped{account{}}, "balance"},
		{dated{note: "x"}, "note"},
		{failed{error: nil}, "error"},
		{counted{count: 1}, "count"},
		{struct{ B mk.Buf[int] }{}, "mk.Buf[int]"},
	} {
		pl := newPlanner()
		pl.plan(reflect.TypeOf(c.value))
		if !errors.Is(pl.err, errors.ErrUnsupported) || !strings.Contains(pl.err.Error(), c.field) {
			t.Errorf("%T gave %v, want a refusal that names %s", c.value, pl.err, c.field)
		}
	}
}

func TestFieldsWithNothingToLoseAreAllowed(t *testing.T) {
	type marker [0]func()
	type padded struct {
		_     [3]byte
		N     int
		empty marker
		cache map[int]int `msgpack:"-"`
		Cause mk.DriverError
	}
	got, err := roundTrip(t, padded{N: 1, empty: marker{}, cache: map[int]int{}, Cause: mk.DriverError{Code: 2}}, 1<<10)
	if err != nil || got.N != 1 || got.Cause.Code != 2 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMethodsFromTwoLevelsDownLoseNothing(t *testing.T) {
	type outer struct{ stamped }
	want := outer{stamped{time.Unix(5, 6).UTC(), 9}}
	if got, err := roundTrip(t, want, 1<<10); err != nil || got != want {
		t.Errorf("got N = %d, %v", got.N, err)
	}
}

func TestKeysThatArriveEqualAreAnError(t *testing.T) {
	table := map[time.Time]int{}
	for i, zone := range []string{"one", "two"} {
		table[time.Unix(5, 0).In(time.FixedZone(zone, 3600))] = i
	}
	p, got := planOf[map[time.Time]int](t), map[time.Time]int(nil)
	err := decode(p, &got, must(encode(p, &table, 1<<10)), 1<<10)
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%d entries arrived as %d, with the error %v", len(table), len(got), err)
	}
}

func TestTypeRefusedOnOneMemberFailsOnAll(t *testing.T) {
	gextest.Run(t, 3, limited(func(ctx context.Context, c *gex.Client) error {
		var err error
		if c.Rank() == 1 {
			_, err = Register(ctx, c.World(), "f", echo[account])
		} else {
			_, err = Register(ctx, c.World(), "f", echo[int])
		}
		checkError(err, errors.ErrUnsupported, "balance")
		f := must(Register(ctx, c.World(), "f", echo[int]))
		check(must(f.Call(ctx, 1, 7)) == 7, "a later Func does not work")
		return f.Close(ctx)
	}))
}

// flagged has methods of its own, which hide those of the time.
type flagged struct {
	time.Time
	flag byte
}

func (f flagged) MarshalBinary() ([]byte, error) { return f.AppendBinary([]byte{f.flag}) }

func (f *flagged) UnmarshalBinary(data []byte) error {
	f.flag = data[0]
	return f.Time.UnmarshalBinary(data[1:])
}

// slight's methods are inlined in the wrappers that promote them.
type slight struct{}

func (slight) MarshalBinary() ([]byte, error) { return nil, nil }
func (slight) UnmarshalBinary([]byte) error   { return nil }

func TestOnlyATypesOwnMethodsExcuseItsUnexportedFields(t *testing.T) {
	want := flagged{time.Unix(5, 6).UTC(), 7}
	if got, err := roundTrip(t, want, 1<<10); err != nil || got != want {
		t.Errorf("got the flag %d, %v", got.flag, err)
	}
	type borrower struct {
		slight
		secret int
	}
	pl := newPlanner()
	if pl.plan(reflect.TypeOf(borrower{slight{}, 1})); !errors.Is(pl.err, errors.ErrUnsupported) {
		t.Errorf("a type with only promoted methods gave %v", pl.err)
	}
}
