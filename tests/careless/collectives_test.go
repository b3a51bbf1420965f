//go:build linux

package careless

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// A shape says what a collective does, for a team of some size and blocks of N elements.
type shape struct {
	args
	size int
}

var collectives = []string{
	"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "AllToAll", // ccl has these too
	"Gather", "Scatter", "Scan", "ExScan", "AllGatherV", "AllToAllV", "AllReduceFunc", "AllReduce",
	"GatherV", "ScatterV", "ReduceScatterV", "ReduceFunc",
}

func shapeOf(a act, kind string) shape {
	s := shape{args{Kind: kind, N: a.n}, len(a.members)}
	if s.rooted() {
		s.Root = a.a % s.size
	}
	return s
}

func (s shape) rooted() bool {
	return slices.Contains([]string{"Reduce", "ReduceFunc", "Broadcast", "Gather", "GatherV", "Scatter", "ScatterV"}, s.Kind)
}

func (s shape) reduces() bool {
	return strings.Contains(s.Kind, "Reduce") || strings.HasSuffix(s.Kind, "Scan")
}

// flow returns the range of one member's src that goes into another's dst.
func (s shape) flow(from, to int) (offset, n int) {
	switch s.Kind {
	case "Reduce", "ReduceFunc", "Gather":
		return 0, s.nIf(to == s.Root)
	case "GatherV":
		return 0, s.longer(from).nIf(to == s.Root)
	case "ScatterV":
		return to*s.N + to*(to-1)/2, s.longer(to).nIf(from == s.Root)
	case "ReduceScatterV":
		return to*s.N + to*(to-1)/2, s.N + to
	case "Exchange":
		return to * s.N, s.nIf((from+to)%3 != 0)
	case "Broadcast":
		return 0, s.nIf(from == s.Root)
	case "Scatter":
		return to * s.N, s.nIf(from == s.Root)
	case "Scan":
		return 0, s.nIf(from <= to)
	case "ExScan", "Send":
		return 0, s.nIf(from < to)
	case "ReduceScatter", "AllToAll":
		return to * s.N, s.N
	case "AllGatherV":
		return 0, s.N + from
	case "AllToAllV":
		return to * (s.N + from), s.N + from
	}
	return 0, s.N
}

func (s shape) longer(by int) shape {
	s.N += by
	return s
}

func (s shape) nIf(flows bool) int {
	if flows {
		return s.N
	}
	return 0
}

// buffers returns a member's, for the call with some ID, and how much goes to and comes from each member.
func (s shape) buffers(id uint64, me int) (dst, src []uint64, dstCounts, srcCounts []int) {
	dstLen, srcLen := 0, s.N
	for member := range s.size {
		_, in := s.flow(member, me)
		offset, out := s.flow(me, member)
		dstLen, srcLen = dstLen+in, max(srcLen, offset+out)
		dstCounts, srcCounts = append(dstCounts, in), append(srcCounts, out)
	}
	if s.reduces() {
		dstLen = slices.Max(dstCounts)
	}
	if s.Kind == "Broadcast" && me == s.Root {
		return pattern(id, s.N), nil, nil, nil
	}
	return blank(dstLen), pattern(id, srcLen), dstCounts, srcCounts
}

// spoil returns arguments of which one is bad, if the act calls for that.
func (s shape) spoil(a act, dst []uint64) (_ []uint64, op gex.Op, root int) {
	switch {
	case !a.bad:
		return dst, gex.Sum, s.Root
	case s.rooted():
		return dst, gex.Sum, s.size
	case s.Kind == "ExScan":
		return dst, gex.Set, 0
	}
	return append(dst, 0), gex.Sum, 0
}

func addInto(left, right []uint64) {
	for i := range left {
		left[i] += right[i]
	}
}

func (r *rank) collective(a act) {
	s, blocking := shapeOf(a, collectives[a.form%len(collectives)]), a.b%2 == 0
	name := "coll." + s.Kind
	if !blocking {
		name += "NB"
	}
	c := r.begin(r.inOrder(a, name, s.args))
	dst, src, dstCounts, srcCounts := s.buffers(c.ID, a.me)
	dst, op, root := s.spoil(a, dst)
	c.result = func() { c.Got = digest(dst) }
	ctx, t := a.ctx, a.team
	if blocking {
		r.end(map[string]func() error{
			"AllReduce":      func() error { return coll.AllReduce(ctx, t, dst, src, op) },
			"AllReduceFunc":  func() error { return coll.AllReduceFunc(ctx, t, dst, src, addInto) },
			"Reduce":         func() error { return coll.Reduce(ctx, t, dst, src, op, root) },
			"ReduceScatter":  func() error { return coll.ReduceScatter(ctx, t, dst, src, op) },
			"Scan":           func() error { return coll.Scan(ctx, t, dst, src, op) },
			"ExScan":         func() error { return coll.ExScan(ctx, t, dst, src, op) },
			"Broadcast":      func() error { return coll.Broadcast(ctx, t, dst, root) },
			"Gather":         func() error { return coll.Gather(ctx, t, dst, src, root) },
			"Scatter":        func() error { return coll.Scatter(ctx, t, dst, src, root) },
			"AllGather":      func() error { return coll.AllGather(ctx, t, dst, src) },
			"AllGatherV":     func() error { return coll.AllGatherV(ctx, t, dst, src, dstCounts) },
			"AllToAll":       func() error { return coll.AllToAll(ctx, t, dst, src) },
			"AllToAllV":      func() error { return coll.AllToAllV(ctx, t, dst, dstCounts, src, srcCounts) },
			"GatherV":        func() error { return coll.GatherV(ctx, t, dst, src, dstCounts, root) },
			"ScatterV":       func() error { return coll.ScatterV(ctx, t, dst, src, srcCounts, root) },
			"ReduceScatterV": func() error { return coll.ReduceScatterV(ctx, t, dst, src, srcCounts, op) },
			"ReduceFunc":     func() error { return coll.ReduceFunc(ctx, t, dst, src, addInto, root) },
		}[s.Kind](), c)
		return
	}
	r.started(map[string]func() gex.Event{
		"AllReduce":      func() gex.Event { return coll.AllReduceNB(t, dst, src, op) },
		"AllReduceFunc":  func() gex.Event { return coll.AllReduceFuncNB(t, dst, src, addInto) },
		"Reduce":         func() gex.Event { return coll.ReduceNB(t, dst, src, op, root) },
		"ReduceScatter":  func() gex.Event { return coll.ReduceScatterNB(t, dst, src, op) },
		"Scan":           func() gex.Event { return coll.ScanNB(t, dst, src, op) },
		"ExScan":         func() gex.Event { return coll.ExScanNB(t, dst, src, op) },
		"Broadcast":      func() gex.Event { return coll.BroadcastNB(t, dst, root) },
		"Gather":         func() gex.Event { return coll.GatherNB(t, dst, src, root) },
		"Scatter":        func() gex.Event { return coll.ScatterNB(t, dst, src, root) },
		"AllGather":      func() gex.Event { return coll.AllGatherNB(t, dst, src) },
		"AllGatherV":     func() gex.Event { return coll.AllGatherVNB(t, dst, src, dstCounts) },
		"AllToAll":       func() gex.Event { return coll.AllToAllNB(t, dst, src) },
		"AllToAllV":      func() gex.Event { return coll.AllToAllVNB(t, dst, dstCounts, src, srcCounts) },
		"GatherV":        func() gex.Event { return coll.GatherVNB(t, dst, src, dstCounts, root) },
		"ScatterV":       func() gex.Event { return coll.ScatterVNB(t, dst, src, srcCounts, root) },
		"ReduceScatterV": func() gex.Event { return coll.ReduceScatterVNB(t, dst, src, srcCounts, op) },
		"ReduceFunc":     func() gex.Event { return coll.ReduceFuncNB(t, dst, src, addInto, root) },
	}[s.Kind](), c)
}

// ofValue makes a call that pairs with the one on a slice of one element.
func (r *rank) ofValue(a act) {
	a.n = 1
	kinds := []string{"AllReduce", "Broadcast", "AllGather"}
	if a.bad {
		kinds = kinds[:2] // AllGatherVal has no argument to get wrong
	}
	s := shapeOf(a, kinds[a.form%len(kinds)])
	c, dst := r.begin(r.inOrder(a, "coll."+s.Kind+"Val", s.args)), blank(1)
	c.result = func() { c.Got = digest(dst) }
	_, _, root := s.spoil(a, nil)
	var err error
	switch s.Kind {
	case "AllReduce":
		dst[0], err = coll.AllReduceVal(a.ctx, a.team, c.ID, a.sumOr(gex.Set))
	case "Broadcast":
		dst[0], err = coll.BroadcastVal(a.ctx, a.team, c.ID, root)
	case "AllGather":
		dst, err = coll.AllGatherVal(a.ctx, a.team, c.ID)
	}
	r.end(err, c)
}

func (a act) sumOr(bad gex.Op) gex.Op {
	if a.bad {
		return bad
	}
	return gex.Sum
}

// complexSum carries each word as its two halves, whose sums are exact.
func (r *rank) complexSum(a act) {
	c := r.begin(r.inOrder(a, "coll.AllReduce of complex", args{Kind: "AllReduce", N: a.n, Complex: true}))
	var buf []complex128
	for _, word := range pattern(c.ID, a.n) {
		buf = append(buf, complex(float64(word>>32), float64(uint32(word))))
	}
	c.result = func() {
		var words []uint64
		for _, z := range buf {
			words = append(words, uint64(real(z))<<32+uint64(imag(z)))
		}
		c.Got = digest(words)
	}
	if op := a.sumOr(gex.Max); a.b%2 == 0 {
		r.end(coll.AllReduce(a.ctx, a.team, buf, buf, op), c)
	} else {
		r.started(coll.AllReduceNB(a.team, buf, buf, op), c)
	}
}

// exchange leaves some parts empty. Members need not agree on the length of the others.
func (r *rank) exchange(a act) {
	entry, s := r.inOrder(a, "coll.Exchange", args{Kind: "Exchange"}), shapeOf(a, "Exchange")
	entry.Gives = a.n
	c := r.begin(entry)
	src, parts := pattern(c.ID, s.size*a.n), make([][]uint64, s.size)
	for to := range parts {
		offset, n := s.flow(a.me, to)
		parts[to] = src[offset:][:n]
	}
	if a.bad {
		parts = parts[1:]
	}
	c.result = func() { c.Got = digest(slices.Concat(parts...)) }
	if a.b%2 == 0 {
		r.started(coll.ExchangeNB(a.team, parts, parts), c)
		return
	}
	var err error
	parts, err = coll.Exchange(a.ctx, a.team, parts)
	r.end(err, c)
}

var agreedFailure = regexp.MustCompile(`^gex: Agree: failed on rank [^:]*: #(\d+) has failed$`)

// agree logs the failure that the members agree on as its result.
func (r *rank) agree(a act) {
	entry := r.inOrder(a, "coll.Agree", args{Kind: "Agree"})
	entry.Fails = a.differs || a.b%2 == 0 && a.form>>a.me&1 == 0
	c := r.begin(entry)
	var err error
	if c.Fails {
		err = fmt.Errorf("#%d has failed", c.ID)
	}
	if err = coll.Agree(a.ctx, a.team, err); err != nil {
		if found := agreedFailure.FindStringSubmatch(err.Error()); found != nil {
			c.Got, err = must(strconv.ParseUint(found[1], 10, 64)), nil
		}
	}
	r.end(err, c)
}
