package collective

import "github.com/gogex/gogex/internal/sys/raw"

// Where a team is cut into equal subtrees, its members can work as a two-dimensional grid: through shared memory within a
// subtree, and over messages with the member in the same place of every other subtree. Each then talks to one member of
// a subtree in place of all.

// isGrid reports whether all subtrees are full, and there is more than one member in each.
func (x *hierarchy) isGrid() bool {
	return x != nil && x.subtreeSize > 1 && x.team.members.Size()%x.subtreeSize == 0
}

// Group returns how many adjacent members share memory throughout the team: all, or a power of two that divides them.
func (t *Team) Group() int {
	switch {
	case t.shm != nil:
		return t.members.Size()
	case t.hierarchy.isGrid():
		return t.hierarchy.subtreeSize
	}
	return 1
}

// alongRail is a Step. Groups are subtrees, so the fixed order holds. It is not for Avg of integers.
func (x *hierarchy) alongRail(stride int, dst, src []byte) error {
	t, final := x.team, x.setReducers()
	t.msg.subgroup = t.rail(stride)
	err := t.msg.allReduce(src, src)
	if err == nil && len(dst) > 0 {
		final.Finish(dst, raw.Data(src), len(dst)/final.Size)
	}
	return err
}

func (x *hierarchy) withinSubtree(s *allToAllV) error {
	x.subtree.history = x.team.msg.history
	return x.subtree.allToAllV(s)
}

// splits reports whether an exchange is long, and of all with all. Neighbours' messages would then fill their rings.
func (x *hierarchy) splits(s *allToAllV) bool {
	kind := x.team.call.Kind
	return x.subtreeSize > 1 && s.longest > 2*shortBytes && (kind == AllToAll || kind == AllToAllV || kind == AllGatherV || kind == ExchangeParts)
}

// exchangeInSubtree does the part of an exchange that lies within this member's subtree, through shared memory.
func (x *hierarchy) exchangeInSubtree(s *allToAllV) error {
	if s.done = x.subtreeSize; x.subtree == nil {
		s.keepOwn(x.team.rank, 0, s.longest)
		return nil
	}
	first, count := x.team.rank&^(x.subtreeSize-1), x.subtree.members.Size()
	within := allToAllV{out: s.out.among(first, count), in: s.in.among(first, count), longest: s.longest}
	if s.starts != nil {
		within.starts = s.starts[first:][:count]
	}
	return x.withinSubtree(&within)
}

func (x *hierarchy) acrossSubtrees(s *allToAllV) error {
	t := x.team
	t.msg.subgroup = t.rail(x.subtreeSize)
	return t.msg.allToAllVInSubgroup(s)
}

// rail returns the members whose ranks are a multiple of stride away from the caller's.
func (t *Team) rail(stride int) subgroup {
	place := t.rank / stride
	return subgroup{
		place: place, size: t.members.Size() / stride, stride: stride, first: t.rank % stride, rootPlace: place, root: t.rank,
	}
}

// reduceScatter reduces, within the subtree, the blocks of each subtree's members, and then each block across the subtrees,
// which keeps the fixed order. The type is one that needs no widening, and the operation is not Avg.
func (x *hierarchy) reduceScatter(dst, src []byte) error {
	subtrees := x.team.members.Size() / x.subtreeSize
	share := raw.RoundUp(hierarchyChunk/subtrees+1, raw.CacheLine)
	for done := 0; done < len(dst); done += share {
		out := piece(dst, done, share)
		partials := grow(&x.partials, subtrees*len(out))
		for subtree := range subtrees {
			blocks := parts{buf: src[subtree*x.subtreeSize*len(dst)+done:], size: len(out), stride: len(dst)}
			sum := parts{buf: partials[subtree*len(out):][:len(out)], common: true}
			if err := x.withinSubtree(&allToAllV{out: blocks, in: sum, longest: len(out), fold: true}); err != nil {
				return err
			}
		}
		across := allToAllV{out: evenParts(partials, len(out)), in: parts{buf: out, common: true}, longest: len(out), fold: true}
		if err := x.acrossSubtrees(&across); err != nil {
			return err
		}
	}
	return nil
}

// allToAll gives each member, within the subtree, all the subtree's blocks for its place in every subtree. One message then
// takes those for a subtree to their owner, where they lie together.
func (x *hierarchy) allToAll(dst, src []byte) error {
	n := x.team.members.Size()
	size, subtrees := len(src)/n, n/x.subtreeSize
	run := x.subtreeSize * size
	gathered := grow(&x.partials, len(src))
	for subtree := range subtrees {
		within := allToAllV{out: evenParts(src[subtree*run:][:run], size), in: evenParts(gathered[subtree*run:][:run], size), longest: size}
		if err := x.withinSubtree(&within); err != nil {
			return err
		}
	}
	return x.acrossSubtrees(&allToAllV{out: evenParts(gathered, run), in: evenParts(dst, run), longest: run})
}
