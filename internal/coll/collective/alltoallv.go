package collective

import (
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// An allToAllV is the general exchange, in which each member has a part for each other and expects one from each. The two
// ends of a part agree on its length, and every member on longest and on whether out is common.
type allToAllV struct {
	out, in parts
	longest int // of any part on any member

	// fold makes in.buf the reduction of the parts that come, which then have one length.
	fold bool
	// starts is where each member's part for this one lies in its out.buf, if out has offsets. start does where all have the same.
	starts []int
	start  int
	// done is the size of the runs of members, such as subtrees, that have already exchanged their parts; or 0.
	// It is a power of two.
	done int
}

// parts divides a buffer among the members. The zero value has nothing for anybody.
type parts struct {
	buf     []byte
	size    int      // of each, unless there are offsets or it is common
	stride  int      // from one of those to the next, or else 0
	offsets []int    // of each member's, and of the end
	common  bool     // all of buf is for every member
	apart   [][]byte // in place of buf, each member's own slice
	only    int      // if not 0, one more than the only member that has a part
}

func evenParts(buf []byte, size int) parts { return parts{buf: buf, size: size, stride: size} }

// wholeFor gives all of a buffer to one member, or to nobody if that is negative.
func wholeFor(member int, buf []byte) parts {
	if member < 0 {
		return parts{common: true}
	}
	return parts{buf: buf, common: true, only: member + 1}
}

// among returns the parts of a run of members, numbered from its first. They are not for only one member.
func (p *parts) among(first, count int) parts {
	run := *p
	if p.apart != nil {
		run.apart = p.apart[first:][:count]
	} else if p.offsets != nil {
		run.offsets = p.offsets[first:][:count+1]
	} else if !p.common && len(p.buf) > 0 {
		run.buf = p.buf[first*p.stride:][:count*p.stride]
	}
	return run
}

func (p *parts) of(member int) []byte {
	switch {
	case p.apart != nil:
		return p.apart[member]
	case len(p.buf) == 0 || p.only != 0 && p.only != member+1:
		return nil
	case p.common:
		return p.buf
	case p.offsets != nil:
		return p.buf[p.offsets[member]:p.offsets[member+1]]
	}
	return p.buf[member*p.stride:][:p.size]
}

// piece returns what a part has of some bytes from an offset on.
func piece(part []byte, offset, bytes int) []byte {
	return part[min(offset, len(part)):min(offset+bytes, len(part))]
}

// block returns the bounds of a member's share of some bytes. Shares start on cache lines, so they hold whole
// elements, and two members never write one line.
func block(bytes, member, members int) (from, to int) {
	share := raw.RoundUp((bytes+members-1)/members, raw.CacheLine)
	return min(member*share, bytes), min((member+1)*share, bytes)
}

// inPlace reports whether parts that come replace others that have to be sent.
func (s *allToAllV) inPlace() bool {
	return !s.out.common && !s.in.common && raw.Overlap(s.out.buf, s.in.buf)
}

// keepOwn moves a piece of the part that a member has for itself.
func (s *allToAllV) keepOwn(me, offset, bytes int) {
	if in, out := piece(s.in.of(me), offset, bytes), piece(s.out.of(me), offset, bytes); len(in) > 0 && raw.Data(in) != raw.Data(out) {
		rma.Move(in, out)
	}
}

func (t *Team) allToAllV(s *allToAllV) error {
	if t.shm != nil {
		return t.shm.allToAllV(s)
	}
	if x := t.hierarchy; x != nil && x.splits(s) {
		if err := x.exchangeInSubtree(s); err != nil {
			return err
		}
	}
	return t.msg.allToAllV(s)
}
