package collective

import (
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Kind is a collective as the program calls it. The first five are the primitives, which each sort of team implements.
type Kind uint8

// The kinds. Those of a Close come last.
const (
	Barrier Kind = iota
	Broadcast
	AllGather
	Reduce
	AllReduce
	ReduceScatter
	ReduceScatterV // a layer's is an AllReduce to the team
	Scan
	ExScan
	AllReduceFunc
	AllToAll
	Gather
	Scatter
	AllGatherV
	AllToAllV
	GatherV
	ScatterV
	ReduceFunc
	ExchangeParts
	Split
	Alloc
	Register
	RegisterFunc
	NewComm
	NewCache
	OpenMailbox
	NewLocks
	Quiesce
	Agree
	NewGrid
	NewArray
	Save
	Load
	Shape
	UpdateGhosts // only a name: see Rounds
	Refused      // any other, whose arguments were bad
	CloseArray
	CloseHandler
	CloseFunc
	CloseMailbox
	CloseLocks
	CloseTeam
	CloseClient
)

var kindNames = [...]string{
	Barrier:        "Barrier",
	Broadcast:      "Broadcast",
	AllGather:      "AllGather",
	Reduce:         "Reduce",
	AllReduce:      "AllReduce",
	ReduceScatter:  "ReduceScatter",
	ReduceScatterV: "ReduceScatterV",
	Scan:           "Scan",
	ExScan:         "ExScan",
	AllReduceFunc:  "AllReduceFunc",
	AllToAll:       "AllToAll",
	Gather:         "Gather",
	Scatter:        "Scatter",
	AllGatherV:     "AllGatherV",
	AllToAllV:      "AllToAllV",
	GatherV:        "GatherV",
	ScatterV:       "ScatterV",
	ReduceFunc:     "ReduceFunc",
	ExchangeParts:  "Exchange",
	Split:          "Split",
	Alloc:          "Alloc",
	Register:       "Register",
	RegisterFunc:   "rpc.Register",
	NewComm:        "NewComm",
	NewCache:       "clique.NewCache",
	OpenMailbox:    "msg.Open",
	NewLocks:       "NewLocks",
	Quiesce:        "Func.Quiesce",
	Agree:          "Agree",
	NewGrid:        "dist.NewGrid",
	NewArray:       "dist.New",
	Save:           "Save",
	Load:           "Load",
	Shape:          "dist.Shape",
	UpdateGhosts:   "UpdateGhosts",
	Refused:        "a refused call",
	CloseArray:     "Array.Close",
	CloseHandler:   "Handler.Close",
	CloseFunc:      "Func.Close",
	CloseMailbox:   "Mailbox.Close",
	CloseLocks:     "Locks.Close",
	CloseTeam:      "Team.Close",
	CloseClient:    "Client.Close",
}

func (k Kind) String() string {
	if int(k) < len(kindNames) {
		return kindNames[k]
	}
	return fmt.Sprintf("collective %d", uint8(k))
}

// Wrap returns a failure of such a call as the program sees it, and nil for nil.
func (k Kind) Wrap(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("gex: %v: %w", k, cause)
}

// primitive returns the collective that moves a kind's data. A constructor is an all-gather, and a Close a barrier.
func (k Kind) primitive() Kind {
	switch {
	case k >= Refused:
		return Barrier
	case k >= Split:
		return AllGather
	}
	return k
}

// primitive returns the collective that moves a call's data.
func (c *Call) primitive() Kind {
	switch c.Step {
	case Whole:
		if c.Kind == ReduceScatterV && !c.Extra.Scatters {
			return AllReduce
		}
		return c.Kind.primitive()
	case Compare:
		return Broadcast
	}
	return Barrier // as which a rail too ends after all members have begun
}

// Reduces reports whether a kind has an operation.
func (k Kind) Reduces() bool { return k >= Reduce && k <= ExScan }

// Call is what the members of a team must agree on. Fields that a kind lacks are zero.
type Call struct {
	Kind  Kind
	Op    simd.Op
	Root  int
	Count int // elements from each member; for a Close, which of the team's arrays or handlers
	Elem  *elem.Info
	Extra *Extra
	// Step makes it one step of a layer's call, whose data does not all pass through the team. It is not compared.
	Step Step
}

// setReducer readies a reducer for the call's type and operation.
func (c *Call) setReducer(r *simd.Reducer, members int) {
	if c.Elem.Part == simd.Invalid {
		r.Set(c.Elem.Number, c.Op, members)
	} else {
		r.SetComplex(c.Elem.Part, c.Op, members)
	}
}

// bytes returns how much a call moves on this member, as far as that is known when it starts.
func (c *Call) bytes(dst, src []byte) int {
	bytes := max(len(dst), len(src))
	if c.Extra != nil {
		for _, part := range c.Extra.Parts {
			bytes += len(part)
		}
	}
	return bytes
}

// A Step says what a team does for a call: all of it, or only meet or compare counts, or else reduce along a rail of that stride.
//
// A rail is the members that have one place in their groups, whose size is the stride. src is the group's partial result
// for some elements, and is changed. dst gets their finished reduction over the whole team.
type Step uint8

// The steps other than rails.
const (
	Whole Step = iota
	Meet
	Compare Step = 255
)

// Refusal returns what stands in the order for a call whose arguments are bad.
func Refusal(kind Kind) Call { return Call{Kind: Refused, Count: int(kind)} }

// Extra is the arguments that few kinds have.
type Extra struct {
	DstOffsets, SrcOffsets []int // of each member's bytes, and of the end
	Combine                func(left, right []byte)
	Err                    error // why these are bad, in which case the call is refused
	Scatters               bool  // dst is only this member's part of a ReduceScatterV

	// An ExchangeParts has these in place of buffers. Room returns its dst, given the offsets there.
	Parts    [][]byte
	Room     func(offsets []int) []byte
	declined error // why all members have ended the call before any data moved, which leaves the team whole

	// A layer may move the parts in pieces. If Piece is not 0, a buffer that has offsets holds only the PieceOffsets.
	At, Piece int
	Longest   int // of any whole part on any member, which an AllToAllV finds out
}

// A Signature is a Call as it travels, and as members compare it.
//
//	what:  | root, or the counts' hash (32) | 0 (15) | 1 if it has no counts (1) | op (8) | kind (8) |
//	elem:  elem.Info.Word
type Signature struct{ what, elem, count uint64 }

const uncounted = 1 << 16

// Signature returns the call's.
func (c *Call) Signature() Signature {
	s := Signature{what: uint64(c.Kind) | uint64(c.Op)<<8 | uint64(c.Root)<<32, count: uint64(c.Count)}
	if c.Elem != nil {
		s.elem = c.Elem.Word()
	}
	if c.Step == Compare {
		s.what, s.count = s.what|uncounted, 0
	} else if offsets := c.CommonOffsets(); offsets != nil {
		s.what |= uint64(crc32.ChecksumIEEE(raw.Bytes(offsets))) << 32
	}
	return s
}

// Words returns the signature as it travels.
func (s Signature) Words() [3]uint64 { return [3]uint64{s.what, s.elem, s.count} }

// SignatureOf undoes Words.
func SignatureOf(words [3]uint64) Signature { return Signature{words[0], words[1], words[2]} }

// extend returns the hash of a sequence of calls, given that of all but the last. Members that compare it find any
// earlier disagreement, even in a call that neither of them checked.
func (s Signature) extend(history uint64) uint64 {
	return mix(s.what^0x9E3779B97F4A7C15, s.elem^0xC2B2AE3D27D4EB4F) ^ mix(s.count^0xD6E8FEB86659FD93, history^0xA24BAED4963EE407)
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

func (s Signature) String() string { return s.Describe(false) }

// Describe is String, with the hash of the type if that is to tell two apart.
func (s Signature) Describe(withHash bool) string {
	kind, op, root := Kind(s.what), simd.Op(s.what>>8), s.what>>32
	name := elem.NameOf(s.elem, withHash)
	switch kind {
	case AllGatherV, ReduceScatterV:
		if kind == ReduceScatterV {
			name += ", " + op.String()
		}
		if s.what&uncounted != 0 {
			return fmt.Sprintf("%v(%s)", kind, name)
		}
		return fmt.Sprintf("%v(%d of %s, counts hashed to %08x)", kind, s.count, name, root)
	case GatherV, ScatterV:
		return fmt.Sprintf("%v(%s, root %d)", kind, name, root)
	case Broadcast, Gather, Scatter, ReduceFunc:
		return fmt.Sprintf("%v(%d of %s, root %d)", kind, s.count, name, root)
	case AllGather, AllToAll, AllReduceFunc:
		return fmt.Sprintf("%v(%d of %s)", kind, s.count, name)
	case Reduce:
		return fmt.Sprintf("%v(%d of %s, %v, root %d)", kind, s.count, name, op, root)
	case AllReduce, ReduceScatter, Scan, ExScan:
		return fmt.Sprintf("%v(%d of %s, %v)", kind, s.count, name, op)
	case Alloc, AllToAllV, ExchangeParts:
		return fmt.Sprintf("%v(%s)", kind, name)
	case Refused:
		return DescribeRefused(Kind(s.count).String())
	case CloseArray, CloseHandler, CloseFunc, CloseMailbox, CloseLocks:
		return fmt.Sprintf("%v(the team's number %d)", kind, s.count)
	}
	return kind.String()
}

// DescribeRefused is how a mismatch shows a call that was refused.
func DescribeRefused(call string) string { return call + "(refused for bad arguments)" }

// Mismatch returns the error for two members that made different calls.
func (t *Team) Mismatch(memberA int, callA string, memberB int, callB string) error {
	if memberA > memberB {
		return t.Mismatch(memberB, callB, memberA, callA)
	}
	return fmt.Errorf("%w: %s called %s and %s called %s", errs.ErrMismatch, t.members.Name(memberA), callA, t.members.Name(memberB), callB)
}

// disagreement is a mismatch, with the number of the call if that is known.
type disagreement struct {
	error
	call uint64
}

func (d *disagreement) Unwrap() error { return d.error }

// Disagreement is Mismatch for two signatures. call is their number, or 0 if that is not known.
func (t *Team) Disagreement(call uint64, memberA int, a Signature, memberB int, b Signature) error {
	alike := a.Describe(false) == b.Describe(false)
	return &disagreement{t.Mismatch(memberA, a.Describe(alike), memberB, b.Describe(alike)), call}
}

// Slices and device buffers follow the same rules, so they break them with the same errors. Lengths are in bytes.

// WrongLength is the error for a buffer, whole, that is not so many blocks as long as the other, part.
func WrongLength(info *elem.Info, wholeName string, whole int, partName string, part, blocks int) error {
	return fmt.Errorf("%w: %s has %d elements, and a %s of %d needs %d",
		errs.ErrBounds, wholeName, whole/info.Size, partName, part/info.Size, blocks*part/info.Size)
}

// WrongPlace is the error for a part that overlaps the whole, and starts elsewhere than at this member's block.
func WrongPlace(info *elem.Info, wholeName, partName string, at, want int) error {
	return fmt.Errorf("dst and src overlap: %s starts at element %d of %s, and in place it must start at %d",
		partName, at/info.Size, wholeName, want/info.Size)
}
