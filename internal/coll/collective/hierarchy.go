package collective

import (
	"unsafe"

	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
)

// Placement says which members of a team share memory.
type Placement struct {
	// Nbrhd returns a value that is equal for job ranks that share memory. It is nil if none may use it.
	Nbrhd func(jobRank int) int
	// Memory is SharedSize zeroed bytes that this rank's neighbours in the team map too.
	Memory unsafe.Pointer

	region *shm.Region // that holds Memory, if the team is to close it
}

// SharedSize returns the memory that a team needs where up to so many of its members are neighbours. It is a
// multiple of 4 KiB, little of which is touched.
func SharedSize(neighbours int) int {
	largest, subtrees := 0, 0
	for n := 1; n <= neighbours; n++ {
		if largest = max(largest, shmSize(n)); n > 1 && n&(n-1) == 0 {
			subtrees = max(subtrees, (neighbours/n+1)*largest)
		}
	}
	return largest + subtrees
}

// A hierarchy runs a two-level collective in three phases: within each group of neighbours through shared memory, between
// one leader from each group over messages, and within the groups again. The root leads its own group, and otherwise the
// first member does.
//
// Where order does not matter, a group is all of a host's members. Sums and products of floats must keep it, and an
// all-gather's blocks must be adjacent. For those a group is a subtree of the fixed order: a run of the largest power of
// two that no host's edge falls within. The subtrees' leaders then form the rest of the tree.
type hierarchy struct {
	team    *Team
	leaders []int    // the first member of each host
	hostOf  []int32  // by member, an index of leaders
	host    *shmTeam // nil if this member is alone on its host

	subtreeSize int
	subtree     *shmTeam // nil if this member is alone in its subtree

	group    *shmTeam     // host or subtree, for the running call
	leader   int          // of that group
	final    simd.Reducer // turns the result of all phases into the call's
	partials []byte
}

// arrange gives a team its shared-memory team, or its message team and hierarchy.
func (t *Team) arrange(place Placement) {
	n := t.members.Size()
	if place.Nbrhd == nil {
		t.msg = newMsgTeam(t)
		return
	}
	x := &hierarchy{team: t, hostOf: make([]int32, n)}
	hosts, edges := map[int]int32{}, 0
	for member := range n {
		nbrhd := place.Nbrhd(t.members.JobRank(member))
		if _, ok := hosts[nbrhd]; !ok {
			hosts[nbrhd] = int32(len(x.leaders))
			x.leaders = append(x.leaders, member)
		}
		if x.hostOf[member] = hosts[nbrhd]; member > 0 && x.hostOf[member] != x.hostOf[member-1] {
			edges |= member
		}
	}
	if len(x.leaders) == 1 {
		t.shm = newShmTeam(t, group.First(n), place.Memory)
		return
	}
	if t.msg = newMsgTeam(t); len(x.leaders) < n {
		x.subtreeSize = edges & -edges
		x.addShmTeams(place.Memory)
		t.hierarchy = x
	}
}

// addShmTeams lays out the host's shared-memory team, and then one for each of its subtrees.
func (x *hierarchy) addShmTeams(memory unsafe.Pointer) {
	t := x.team
	var neighbours, subtree []int
	subtreesBefore := 0
	for member, host := range x.hostOf {
		if host != x.hostOf[t.rank] {
			continue
		}
		neighbours = append(neighbours, member)
		if member/x.subtreeSize == t.rank/x.subtreeSize {
			subtree = append(subtree, member)
		} else if member < t.rank && member%x.subtreeSize == 0 {
			subtreesBefore++
		}
	}
	if len(neighbours) > 1 {
		x.host = newShmTeam(t, group.Of(neighbours), memory)
	}
	if len(subtree) == len(neighbours) {
		x.subtree = x.host
	} else if len(subtree) > 1 {
		x.subtree = newShmTeam(t, group.Of(subtree), unsafe.Add(memory, shmSize(len(neighbours))+subtreesBefore*shmSize(x.subtreeSize)))
	}
}

func (x *hierarchy) suits(kind Kind) bool {
	return x.subtreeSize > 1 || x.byHost(kind)
}

// byHost reports whether the running call may group members by host, whatever their order.
func (x *hierarchy) byHost(kind Kind) bool {
	if kind != Reduce && kind != AllReduce {
		return kind != AllGather
	}
	call := &x.team.call
	return call.Elem.Number.Integer() || call.Op == simd.Min || call.Op == simd.Max
}

// inGroup runs a primitive in this member's group, which may be only itself. root is a rank in the team.
func (x *hierarchy) inGroup(kind Kind, root int, dst, src []byte) error {
	b := x.group
	if b == nil {
		copy(dst, src)
		return nil
	}
	b.history = x.team.msg.history // so that a step checks calls that used other shared-memory teams too
	root, _ = b.members.RankOf(root)
	return b.runPart(kind, root, dst, src)
}

func (x *hierarchy) run(kind Kind, root int, dst, src []byte) error {
	t, m := x.team, x.team.msg
	x.group = x.subtree
	if x.byHost(kind) {
		x.group = x.host
		m.subgroup = subgroup{place: int(x.hostOf[t.rank]), size: len(x.leaders), ranks: x.leaders, rootPlace: int(x.hostOf[root])}
	} else {
		subtrees := (t.members.Size() + x.subtreeSize - 1) / x.subtreeSize
		m.subgroup = subgroup{place: t.rank / x.subtreeSize, size: subtrees, stride: x.subtreeSize, rootPlace: root / x.subtreeSize}
	}
	m.subgroup.root = root
	x.leader = m.subgroup.member(m.subgroup.place)
	switch kind {
	case Reduce, AllReduce:
		return x.reduce(kind, dst, src)
	case Broadcast: // by chunks, so that a host passes one on while the next crosses the network
		for ; len(dst) > hierarchyChunk; dst = dst[hierarchyChunk:] {
			if err := x.phases(kind, dst[:hierarchyChunk], nil); err != nil {
				return err
			}
		}
	}
	return x.phases(kind, dst, src)
}

// phases brings each group's data to its leader, runs the primitive among the leaders, and broadcasts the result within
// each group. A barrier is an allreduce of nothing.
func (x *hierarchy) phases(kind Kind, dst, src []byte) (err error) {
	m := x.team.msg
	leader, groupBytes := x.leader, x.subtreeSize*len(src)
	switch {
	case kind == Broadcast:
	case kind == AllGather:
		err = x.inGroup(AllGather, leader, piece(dst, leader*len(src), groupBytes), src)
	case x.team.rank == leader:
		err = x.inGroup(Reduce, leader, dst, src)
	default:
		err = x.inGroup(Reduce, leader, nil, src)
	}
	if err == nil && x.team.rank == leader {
		err = m.runInSubgroup(kind, m.subgroup.rootPlace, dst, dst, groupBytes)
	}
	if err != nil || kind == Reduce {
		return err
	}
	return x.inGroup(Broadcast, leader, dst, nil)
}

// hierarchyChunk is how much data passes through the phases at a time.
const hierarchyChunk = 2 << 20

// setReducers sets the team's reducer to combine partial results, and returns the one that finishes them.
func (x *hierarchy) setReducers() (final *simd.Reducer) {
	t, final := x.team, &x.final
	if t.call.setReducer(final, t.members.Size()); final.Size != final.Wide || t.call.Op == simd.Avg {
		t.reducer.Set(final.Partial, t.call.Op.Partial(), t.members.Size())
	}
	return final
}

// reduce runs the phases on partial results, so that rounding and division come once, at the end.
func (x *hierarchy) reduce(kind Kind, dst, src []byte) error {
	t, final := x.team, x.setReducers()
	step := hierarchyChunk / final.Wide * final.Size
	for done := 0; done == 0 || done < len(src); done += step {
		in, out := piece(src, done, step), piece(dst, done, step)
		sum := out
		if final.Size != final.Wide || len(out) == 0 && t.rank == x.leader {
			sum = grow(&x.partials, len(in)/final.Size*final.Wide)
		}
		if final.Size != final.Wide {
			final.Widen(sum, in)
			in = sum
		}
		if err := x.phases(kind, sum, in); err != nil {
			return err
		}
		if len(out) > 0 {
			final.Finish(out, raw.Data(sum), len(out)/final.Size)
		}
	}
	return nil
}
