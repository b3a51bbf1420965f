//go:build linux

package careless

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A call is logged as it begins, and again once the rank knows its outcome.
type call struct {
	ID         uint64 // also the seed of the data that it sends
	Rank, Step int
	Name       string
	Begin, End int64  // on the host's monotonic clock. End is zero until the outcome is known
	Err        string `json:",omitzero"`
	Bad        bool   `json:",omitzero"` // it has a bad argument
	GaveUp     bool   `json:",omitzero"` // it is a wait, and its context ended
	Got        uint64 `json:",omitzero"`
	Wrong      string `json:",omitzero"` // what the rank itself could see to be wrong

	Object  string `json:",omitzero"` // what it is called on, by a name that all members share
	Members []int  `json:",omitzero"` // of that, as ranks of the job
	Place   int    `json:",omitzero"` // in the object's order, from 1
	Args    args   `json:",omitzero"`
	Detail  string `json:",omitzero"` // what else members must share, though differing in it leaves them in step
	Gives   int    `json:",omitzero"` // the length of its parts in an Exchange
	Fails   bool   `json:",omitzero"` // it brings a failure to Agree, or posts a call that will fail
	Makes   string `json:",omitzero"`
	Team    []int  `json:",omitzero"` // the members of a team that it made
	Color   int    `json:",omitzero"`
	Key     int    `json:",omitzero"`
	To      int    `json:",omitzero"` // the rank of the job that is to run a request, or to receive a message

	Asks, Has envelope `json:",omitzero"` // what a receive names, and the message that the call sends or has found
	Harmless  bool     `json:",omitzero"` // it is a receive that has failed in a way that takes no message
	Cause     uint64   `json:",omitzero"` // the post whose function made this one
	Lock      string   `json:",omitzero"`

	Reads, Writes cell   `json:",omitzero"`
	Counts, Adds  cell   `json:",omitzero"` // a counter that it reads, and one that it raises by 1
	Frees         string `json:",omitzero"` // a part
	Sums          bool   `json:",omitzero"` // it adds its data to what it writes
	Columns       [2]int `json:",omitzero"` // if it reads only these of a block, Got is their digest
	Round         string `json:",omitzero"` // ties a collective of dist to its partners, and to the accesses that it makes

	result func() // fills in what it got, once it has succeeded
}

// args is what the members' calls in one place must share.
type args struct {
	Kind    string
	N, Root int
	Complex bool `json:",omitzero"`
}

// A cell is a block or counter in one rank's part of some global memory.
type cell struct {
	Part  string
	Index int
}

func (c *call) ok() bool { return c.End != 0 && c.Err == "" }

// done is the time from which the program may count on the call's effect.
func (c *call) done() int64 {
	if !c.ok() {
		return math.MaxInt64
	}
	return c.End
}

func (c *call) String() string {
	s := fmt.Sprintf("rank %d step %d #%d %s", c.Rank, c.Step, c.ID, c.Name)
	if c.Object != "" {
		s += " on " + c.Object
	}
	if c.Place != 0 {
		s += fmt.Sprintf(" in place %d %v", c.Place, c.Args)
	}
	for i, at := range []cell{c.Reads, c.Writes, c.Counts, c.Adds} {
		if at.Part != "" {
			s += fmt.Sprintf(" %s %s[%d]", []string{"from", "to", "reading", "raising"}[i], at.Part, at.Index)
		}
	}
	if isSend(c) {
		s += fmt.Sprintf(" to rank %d %+v", c.To, c.Has)
	}
	if isReceive(c) {
		s += fmt.Sprintf(" of %+v", c.Asks)
	}
	if more := c.Detail + c.Lock; more != "" {
		s += " " + more
	}
	if c.Bad {
		s += " with a bad argument"
	}
	return s
}

func now() int64 {
	var t unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &t))
	return t.Nano()
}

// readLog returns the last word on each call, in the order in which they began.
func readLog(name string) []*call {
	calls := map[uint64]*call{}
	for line := range strings.Lines(string(must(os.ReadFile(name)))) {
		if c := new(call); json.Unmarshal([]byte(line), c) == nil { // a rank may be killed in mid-line
			calls[c.ID] = c
		}
	}
	return slices.SortedFunc(maps.Values(calls), func(a, b *call) int { return cmp.Compare(a.Begin, b.Begin) })
}

func formatLog(calls []*call) string {
	var b strings.Builder
	for _, c := range calls {
		ms := func(t int64) float64 { return float64(t-calls[0].Begin) / 1e6 }
		fmt.Fprintf(&b, "%8.2f %v: ", ms(c.Begin), c)
		switch {
		case c.End == 0:
			b.WriteString("no outcome\n")
		case c.Err != "":
			fmt.Fprintf(&b, "at %.2f, %.400q\n", ms(c.End), c.Err)
		case c.Team != nil:
			fmt.Fprintf(&b, "at %.2f, made %s of %v\n", ms(c.End), c.Makes, c.Team)
		default:
			fmt.Fprintf(&b, "at %.2f, got %d\n", ms(c.End), c.Got)
		}
	}
	return b.String()
}

// pattern returns the data that a call sends. Its first word is the call's ID, and that of ID 0 is all zeros.
func pattern(id uint64, n int) []uint64 {
	data := make([]uint64, n)
	for i := range data {
		data[i] = id * (1 + uint64(i)*0x9e3779b97f4a7c15)
	}
	return data
}

// What identify gives for data that no one call sent.
const (
	untouched = math.MaxUint64 - iota
	torn
)

func blank(n int) []uint64 { return slices.Repeat([]uint64{untouched}, n) }

// identify undoes pattern.
func identify(data []uint64) uint64 {
	switch {
	case slices.Contains(data, untouched):
		return untouched
	case !slices.Equal(data, pattern(data[0], len(data))):
		return torn
	}
	return data[0]
}

func digest(data []uint64) (sum uint64) {
	for _, word := range data {
		sum = (sum^sum>>29)*0x100000001b3 + word
	}
	return sum
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
