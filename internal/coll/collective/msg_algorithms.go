package collective

import (
	"math/bits"

	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// msgChunk is how much of a long message passes through a tree at a time. Scratch space
	// is a small multiple of it.
	msgChunk = 256 << 10
	// shortBytes is the length up to which the number of messages matters more than their bytes.
	shortBytes = 8 << 10
	// maxFanOut is the most that one member sends in a step of recursive doubling.
	maxFanOut = 4
)

// run does the running call. A barrier follows it if this member has run too far ahead of any other.
func (m *msgTeam) run(dst, src []byte) error {
	if err := m.begin(); err != nil {
		return err
	}
	if e := m.team.job.engine; max(len(dst), len(src)) > msgChunk {
		e.BeginBulk()
		defer e.EndBulk()
	}
	a, kind := &m.audit, m.team.call.primitive()
	err := m.team.perform(dst, src)
	m.endpoint.GiveBack()
	heardFromAll := kind == Barrier || kind == AllGather || kind == AllReduce ||
		len(src) > 0 && (kind == AllToAll || kind == ReduceScatter)
	if err == nil && !heardFromAll && a.calls-a.agreed >= maxLead {
		err, heardFromAll = m.runPrimitive(Barrier, 0, nil, nil), true
	}
	if err == nil && heardFromAll {
		a.agreed = a.calls
	}
	return err
}

func (m *msgTeam) runPrimitive(kind Kind, root int, dst, src []byte) error {
	t := m.team
	if t.hierarchy != nil && t.hierarchy.suits(kind) {
		return t.hierarchy.run(kind, root, dst, src)
	}
	m.subgroup = subgroup{place: t.rank, size: t.members.Size(), stride: 1}
	if kind == AllGather {
		rma.Move(dst[t.rank*len(src):][:len(src)], src)
	}
	return m.runInSubgroup(kind, root, dst, src, len(src))
}

// runInSubgroup runs a primitive among m.subgroup. An all-gather's blocks have a size, and this member's is in place.
func (m *msgTeam) runInSubgroup(kind Kind, root int, dst, src []byte, size int) error {
	switch kind {
	case Broadcast:
		return m.broadcast(dst, root)
	case AllGather:
		return m.allGather(dst, size)
	case Reduce:
		return m.reduce(dst, src, root)
	case AllReduce:
		return m.allReduce(dst, src)
	}
	return m.barrier()
}

// grow returns bytes of a scratch space, making it larger if need be.
func grow(space *[]byte, bytes int) []byte {
	if bytes > len(*space) {
		*space = raw.Aligned(1 << bits.Len(uint(bytes-1)))
	}
	return (*space)[:bytes]
}

// barrier is the dissemination barrier: after the step at distance d, a member has heard from the 2d-1 before it.
func (m *msgTeam) barrier() error {
	me, n := m.subgroup.place, m.subgroup.size
	for d := 1; d < n; d *= 2 {
		m.expect((me+n-d)%n, nil)
		m.send((me+d)%n, nil)
		if err := m.complete(); err != nil {
			return err
		}
	}
	return nil
}

// broadcast passes each chunk down a binomial tree, while the next comes from above.
func (m *msgTeam) broadcast(buf []byte, root int) error {
	n := m.subgroup.size
	place := (m.subgroup.place + n - root) % n
	span := place & -place // of the subtree below this member
	if place == 0 {
		span = 1 << bits.Len(uint(n-1))
	}
	chunk := func(i int) []byte { return buf[i*msgChunk : min((i+1)*msgChunk, len(buf))] }
	chunks := max((len(buf)+msgChunk-1)/msgChunk, 1)
	for i := 0; i <= chunks; i++ {
		if place != 0 && i < chunks {
			m.expect((place-span+root)%n, chunk(i))
		}
		for d := span / 2; d > 0 && i > 0; d /= 2 {
			if place+d < n {
				m.send((place+d+root)%n, chunk(i-1))
			}
		}
		if err := m.complete(); err != nil {
			return err
		}
	}
	return nil
}

// allGather doubles, at each step, the run of blocks that a member has from its own onwards (Bruck's algorithm).
// A run that wraps past the last block goes as two transfers, so blocks land in place. The last may be short.
func (m *msgTeam) allGather(dst []byte, size int) error {
	me, n := m.subgroup.place, m.subgroup.size
	transfer := func(move func(int, []byte), member, first, count int) {
		if move(member, dst[first*size:min((first+count)*size, len(dst))]); first+count > n {
			move(member, dst[:(first+count-n)*size])
		}
	}
	for d := 1; d < n; d *= 2 {
		count := min(d, n-d)
		transfer(m.expect, (me+d)%n, (me+d)%n, count)
		transfer(m.send, (me+n-d)%n, me, count)
		if err := m.complete(); err != nil {
			return err
		}
	}
	return nil
}

// partials returns src as partial results, and room for as many more.
func (m *msgTeam) partials(src []byte) (own, other []byte) {
	r := &m.team.reducer
	bytes := len(src) / r.Size * r.Wide
	space := m.space(2 * bytes)
	r.Widen(space[:bytes], src)
	return space[:bytes], space[bytes:]
}

// merge combines a sibling subtree's partial results into own.
func (m *msgTeam) merge(own, other []byte, ownIsLeft bool) {
	if ownIsLeft {
		m.team.reducer.Merge(own, own, other)
	} else {
		m.team.reducer.Merge(own, other, own)
	}
}

func (m *msgTeam) finish(dst, partials []byte) {
	if r := &m.team.reducer; len(dst) > 0 {
		r.Finish(dst, raw.Data(partials), len(dst)/r.Size)
	}
}

// holder returns who holds the result of a member's subtree of some span: the root if that is in it, and else its first member.
func holder(member, span, root int) int {
	if member&^(span-1) == root&^(span-1) {
		return root
	}
	return member &^ (span - 1)
}

// reduce passes each chunk up the binomial tree of the fixed order.
func (m *msgTeam) reduce(dst, src []byte, root int) error {
	me, n := m.subgroup.place, m.subgroup.size
	for done := 0; done == 0 || done < len(src); done += msgChunk {
		end := min(done+msgChunk, len(src))
		own, other := m.partials(src[done:end])
		for d := 1; d < n && holder(me, d, root) == me; d *= 2 {
			sibling := holder(me^d, d, root)
			if sibling >= n {
				continue
			}
			keeps := holder(me, 2*d, root) == me
			if keeps {
				m.expect(sibling, other)
			} else {
				m.send(sibling, own)
			}
			if err := m.complete(); err != nil {
				return err
			}
			if keeps {
				m.merge(own, other, me < sibling)
			}
		}
		if me == root {
			m.finish(dst[done:end], own)
		}
	}
	return nil
}

func (m *msgTeam) allReduce(dst, src []byte) error {
	n := m.subgroup.size
	switch {
	case n == 2 && len(src) <= msgChunk: // two shots would send as much, in two rounds
		return m.allReduceDoubling(dst, src)
	case len(src) > shortBytes && len(src) >= n*1024 && n*1024 <= msgChunk:
		return m.allReduceTwoShot(dst, src)
	case len(src) <= msgChunk && fanOut(n) <= maxFanOut:
		return m.allReduceDoubling(dst, src)
	}
	if err := m.reduce(dst, src, 0); err != nil {
		return err
	}
	return m.broadcast(dst, 0)
}

// fanOut returns the most that one member sends in a step of recursive doubling.
func fanOut(n int) int {
	most := 1
	for d := 1; d < n; d *= 2 {
		if right := n%(2*d) - d; right > 0 {
			most = max(most, (d+right-1)/right)
		}
	}
	return most
}

// allReduceDoubling is recursive doubling: each member holds the result of an ever larger subtree. Where the right one of
// two siblings is short, its members each serve several of the left.
func (m *msgTeam) allReduceDoubling(dst, src []byte) error {
	me, n := m.subgroup.place, m.subgroup.size
	own, other := m.partials(src)
	for d := 1; d < n; d *= 2 {
		left := me &^ (2*d - 1)
		right := left + d
		rightSize := min(d, n-right)
		if rightSize <= 0 {
			continue
		}
		from, to, stride, end := me-d, me-d, rightSize, right
		if me < right {
			from, to, stride, end = right+(me-left)%rightSize, me+d, d, right+rightSize
		}
		m.expect(from, other)
		for ; to < end; to += stride {
			m.send(to, own)
		}
		if err := m.complete(); err != nil {
			return err
		}
		m.merge(own, other, me < right)
	}
	m.finish(dst, own)
	return nil
}

// allReduceTwoShot is a direct reduce-scatter followed by a direct all-gather. Each member reduces one block of every
// chunk and then passes it to all the others, so each byte crosses the network the least number of times. One round
// carries a chunk's parts and the last one's results.
func (m *msgTeam) allReduceTwoShot(dst, src []byte) error {
	me, n := m.subgroup.place, m.subgroup.size
	chunk := n * shareOf(foldBytes, n)
	_, share := block(min(chunk, len(src)), 0, n)
	peers := n // at a time
	if share > eagerBytes {
		peers = passPeers / 2
	}
	space := m.space(n * share)
	part := func(buf []byte, offset, member int) []byte {
		if offset < 0 || offset >= len(buf) {
			return nil
		}
		from, to := block(min(chunk, len(buf)-offset), member, n)
		return buf[offset+from : offset+to]
	}
	for offset := 0; offset < len(src)+chunk; offset += chunk {
		own := part(src, offset, me)
		err := m.pass(peers, func(from int) {
			unlessEmpty(m.expect, from, space[from*share:][:len(own)], part(dst, offset-chunk, from))
		}, func(to int) {
			unlessEmpty(m.send, to, part(src, offset, to), part(dst, offset-chunk, me))
		})
		if err != nil {
			return err
		}
		m.foldBlocks(part(dst, offset, me), own, space, share)
	}
	return nil
}

// unlessEmpty transfers those of some buffers that are not empty.
func unlessEmpty(transfer func(member int, buf []byte), member int, bufs ...[]byte) {
	for _, buf := range bufs {
		if len(buf) > 0 {
			transfer(member, buf)
		}
	}
}
