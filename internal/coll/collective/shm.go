package collective

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A shmTeam, or shared-memory team, is some or all of a team's members, which map one region. Its collectives go in steps.
// At each, every member publishes an entry in its own slot, and waits for the entries that it needs.
//
//	| shmHeader | each member's quick lines | a slot for each member | two stages for each member |
//
// Every member publishes at every step whatever its role, and checks each entry that it waits for. So members that
// disagree still wait for the same step, and find out.
type shmHeader struct {
	sleepers atomic.Int32  // members that are parked, and have said what they await
	halted   atomic.Uint32 // a member has failed: touch no more of anyone's buffers
	rung     atomic.Uint64 // a step whose sleepers some member has taken it on itself to ring
	_        [112]byte
}

type slot struct {
	touching atomic.Uint32 // the member is in others' buffers
	_        [124]byte
	entries  [2 * maxLead]entry // by step
}

// inlineBytes is the data that fits an entry. Its first 32 bytes share a cache line with the stamp.
const inlineBytes = 224

type entry struct {
	stamp     atomic.Uint64 // the hash of earlier steps' calls over the step's low 16 bits; publishes the rest
	signature Signature
	data      [inlineBytes]byte
}

// Whom a step waits for, besides one member.
const (
	everyone = -1
	nobody   = -2
)

type shmTeam struct {
	team      *Team
	members   *group.Group // from its own ranks to ranks in the team
	rank      int
	root      int    // of the running phase
	key       uint64 // for the race detector
	header    *shmHeader
	quick     [][2]quickLine
	slots     []slot
	stages    unsafe.Pointer
	stageSize int
	crowded   bool

	step    uint64 // the latest published
	synced  uint64 // the latest at which this member saw everyone's entry
	history uint64
	turn    int // which of its stages each member fills next
	next    int // the first member whose entry the current wait has not checked
	last    int // and the end of those that it needs
	fence   atomic.Uint32
	yields  uint

	quickTurn  int    // which quick line the latest quick step used
	quickStamp uint64 // of the current wait; zero unless the step is quick

	// Scratch, by member.
	leaves, outputs []unsafe.Pointer
	views           []*rma.SegmentDesc
	words           []uint64
}

const (
	// commonPiece is the most of a stage that is filled with data for every member, all of which each then reads.
	commonPiece = 128 << 10
	// memberPiece is each member's share of a stage that is divided among them, where there is room. Less takes more steps.
	memberPiece = 32 << 10
)

// stageSize keeps all the stages of a shared-memory team to 4 MiB, until a member's share of one is down to four lines.
func stageSize(members int) int {
	return raw.RoundUp(max(min(2<<20/members, max(commonPiece, members*memberPiece)), 4*raw.CacheLine*members), 4096)
}

func slotsOffset(members int) int {
	return raw.RoundUp(int(unsafe.Sizeof(shmHeader{}))+members*int(unsafe.Sizeof([2]quickLine{})), 128)
}

func stagesOffset(members int) int {
	return raw.RoundUp(slotsOffset(members)+members*int(unsafe.Sizeof(slot{})), 4096)
}

// shmSize returns the bytes of a shared-memory team, a multiple of 4 KiB. Stages are touched only by long messages.
func shmSize(members int) int { return stagesOffset(members) + 2*members*stageSize(members) }

// newShmTeam returns the shared-memory team of some of a team's members, this one among them.
func newShmTeam(t *Team, members *group.Group, memory unsafe.Pointer) *shmTeam {
	n := members.Size()
	rank, _ := members.RankOf(t.rank)
	return &shmTeam{
		team: t, members: members, rank: rank,
		key:       t.key ^ uint64(n)<<40 ^ uint64(members.JobRank(0))<<16,
		header:    (*shmHeader)(memory),
		quick:     unsafe.Slice((*[2]quickLine)(unsafe.Add(memory, unsafe.Sizeof(shmHeader{}))), n),
		slots:     unsafe.Slice((*slot)(unsafe.Add(memory, slotsOffset(n))), n),
		words:     make([]uint64, n),
		stages:    unsafe.Add(memory, stagesOffset(n)),
		stageSize: stageSize(n),
		crowded:   t.job.engine.Crowding.RanksPerCPU > 1,
		leaves:    make([]unsafe.Pointer, n),
		outputs:   make([]unsafe.Pointer, n),
	}
}

func (b *shmTeam) jobRank(member int) int { return b.team.members.JobRank(b.members.JobRank(member)) }

func (b *shmTeam) entry(member int, step uint64) *entry {
	return &b.slots[member].entries[step%(2*maxLead)]
}

// outbox returns the data of the entry that this member publishes next.
func (b *shmTeam) outbox() []byte { return b.entry(b.rank, b.step+1).data[:] }

// inbox returns the data of a member's latest entry.
func (b *shmTeam) inbox(member int) []byte { return b.entry(member, b.step).data[:] }

func (b *shmTeam) stage(member, turn int) []byte {
	return raw.At(unsafe.Add(b.stages, (2*member+turn)*b.stageSize), b.stageSize)
}

// outStage returns the stage that this member's next stagedStep publishes.
func (b *shmTeam) outStage() []byte { return b.stage(b.rank, b.turn) }

// inStage returns the stage that a member's latest stagedStep published.
func (b *shmTeam) inStage(member int) []byte { return b.stage(member, b.turn^1) }

// stagedStep publishes the stage too. It waits for everyone, which shows that they have done with the other one.
func (b *shmTeam) stagedStep() error {
	b.turn ^= 1
	return b.takeStep(everyone)
}

// takeStep publishes this member's entry, and waits for that of from.
func (b *shmTeam) takeStep(from int) error {
	t := b.team
	t.job.engine.Race.Release(b.key, b.step+1)
	stamp := b.publish(t.signature)
	b.history, b.quickStamp = t.signature.extend(b.history), 0
	if from == everyone || b.step-b.synced >= maxLead {
		from, b.next, b.last = everyone, 0, len(b.slots)
	} else {
		b.next, b.last = from, from+1
	}
	if from != nobody {
		if !b.spin(stamp) {
			if err := b.await(from, stamp); err != nil {
				return err
			}
		}
		t.job.engine.Race.Acquire(b.key, b.step)
	}
	if from == everyone {
		b.synced = b.step
	}
	// Sleepers are looked for only now, so that the fence does not delay the loads above. That is soon enough: the
	// last member to publish at a step does not wait in it.
	raw.Fence(&b.fence)
	b.wakeSleepers(b.step, b.synced)
	return nil
}

// publish begins a step, and returns its stamp.
func (b *shmTeam) publish(s Signature) (stamp uint64) {
	b.step++
	stamp = b.history<<16 | b.step&0xffff
	own := b.entry(b.rank, b.step)
	own.signature.what, own.signature.elem, own.signature.count = s.what, s.elem, s.count
	raw.StoreRelease(&own.stamp, stamp)
	return stamp
}

func (b *shmTeam) published(member int, step uint64) bool {
	return uint16(b.entry(member, step).stamp.Load()) == uint16(step)
}

// check is agree with an error that explains.
func (b *shmTeam) check(stamp uint64) error {
	if b.agree(stamp) {
		return nil
	}
	return b.disagreement(b.next)
}

// agree moves b.next past the entries that have come and agree with this member's. It reports false at one that does not.
func (b *shmTeam) agree(stamp uint64) bool {
	for ; b.next < b.last; b.next++ {
		if b.next == b.rank {
			continue
		}
		e := b.entry(b.next, b.step)
		theirs := e.stamp.Load()
		if uint16(theirs) != uint16(stamp) {
			break
		}
		if theirs != stamp || e.signature != b.team.signature {
			return false
		}
	}
	return true
}

// spin reports whether the entries come shortly, and agree. It spares a short wait the cost of polling.
func (b *shmTeam) spin(stamp uint64) bool {
	for looks := 0; b.agree(stamp) && b.next < b.last; looks++ {
		if b.crowded && !b.team.job.engine.YieldUntimed(&b.yields) || looks == quickSpins {
			return false
		}
	}
	return b.next == b.last
}

func (b *shmTeam) await(from int, stamp uint64) (err error) {
	w := b.team.newWait(doorbell.Collective)
	asleep := false
	for {
		if b.quickStamp == 0 {
			err = b.check(stamp)
		} else if b.checkQuick(0); w.Parking() || w.err != nil {
			err = b.auditQuick(stamp)
		}
		if err != nil || b.next == b.last {
			break
		}
		if !w.again(b.late) {
			err = w.err
			break
		}
		if w.Parking() && !asleep {
			asleep = true
			b.awaited(b.rank).Store(b.step<<32 | uint64(from+2))
			b.header.sleepers.Add(1)
		}
	}
	if asleep {
		b.header.sleepers.Add(-1)
		b.awaited(b.rank).Store(0)
	}
	w.End()
	return err
}

func (b *shmTeam) late() (members []int) {
	for member := b.next; member < b.last; member++ {
		if !b.published(member, b.step) {
			members = append(members, b.members.JobRank(member))
		}
	}
	return members
}

// wakeSleepers rings each parked member that awaits a step. The caller has fenced since it published there.
// It may have gone on to another call since.
func (b *shmTeam) wakeSleepers(step, synced uint64) {
	if b.header.sleepers.Load() != 0 {
		b.ringSleepers(step, step == synced)
	}
}

// ringSleepers leaves a step that the caller has seen whole to the first member that did: whoever parks after
// that one has looked finds the step complete, and does not sleep. Otherwise n members would each read n words.
func (b *shmTeam) ringSleepers(step uint64, whole bool) {
	if whole && b.header.rung.Swap(step) == step {
		return
	}
	complete := true
	for member := 0; !whole && member < len(b.slots) && complete; member++ {
		complete = b.published(member, step)
	}
	for member := range b.slots {
		awaited := b.awaited(member).Load()
		if awaited != 0 && uint32(awaited>>32) == uint32(step) && (complete || int(uint32(awaited))-2 == b.rank) {
			b.team.job.neighbours.Doorbell(b.jobRank(member)).Ring(doorbell.Collective)
		}
	}
}

// disagreement finds the first call in which another member differs from this one. It lies after the last step at
// which all agreed, and neither slot can have gone round since then.
func (b *shmTeam) disagreement(other int) error {
	if b.team.msg != nil {
		return b.team.msg.dispute(b.members.JobRank(other)) // this shared-memory team has not seen all the calls
	}
	me := b.rank
	for step := b.synced + 1; step <= b.step; step++ {
		if mine, theirs := b.entry(me, step).signature, b.entry(other, step).signature; mine != theirs {
			return b.team.Disagreement(0, me, mine, other, theirs)
		}
	}
	return fmt.Errorf("%w: %s have made different calls", errs.ErrMismatch, b.team.members.Name(me, other))
}
