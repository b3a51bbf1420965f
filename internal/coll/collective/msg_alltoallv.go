package collective

import (
	"slices"

	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// passBytes is about the most that a member sends in one pass over the others, and so its scratch space.
	passBytes = 2 << 20
	// foldBytes takes its place where what arrives is reduced, which is quicker while that is still in the cache.
	foldBytes = 1 << 20
	// mostPassBytes bounds both in a large team, whose shares would otherwise be too short for a rendezvous and RDMA.
	mostPassBytes = 8 << 20
	// pairwiseBytes is enough to keep a link busy. Equal parts of that length go to one member at a time, so that less is
	// in the network's buffers, and they stay in the cache.
	pairwiseBytes = 512 << 10
	// passPeers is how many members one is exchanging with at a time, each way.
	passPeers = 16
)

// shareOf returns what each of n members gets in a pass of about so many bytes.
func shareOf(bytes, n int) int {
	return max(bytes/n, min(2*eagerBytes, mostPassBytes/n), raw.CacheLine) &^ (raw.CacheLine - 1)
}

func (m *msgTeam) allToAllV(s *allToAllV) error {
	m.subgroup = subgroup{place: m.team.rank, size: m.team.members.Size(), stride: 1}
	return m.allToAllVInSubgroup(s)
}

// allToAllVInSubgroup is a scattered exchange, which passes over the members for each piece of the parts. All start at their
// own neighbour, so that none has everyone sending to it at once.
func (m *msgTeam) allToAllVInSubgroup(s *allToAllV) error {
	me, n := m.subgroup.place, m.subgroup.size
	share, peers := m.pace(s)
	var blocks []byte
	inPlace := s.inPlace()
	if s.fold || inPlace {
		blocks = m.space(n * share)
	}
	for done := 0; done < s.longest; done += share {
		left := func(p *parts, member int) []byte {
			if member^me < s.done {
				return nil
			}
			return piece(p.of(member), done, share)
		}
		out := func(member int) []byte { return left(&s.out, member) }
		in := func(member int) []byte { return left(&s.in, member) }
		blockOf := func(member int, like []byte) []byte { return blocks[member*share:][:len(like)] }
		var err error
		switch {
		case s.fold:
			if err = m.exchange(peers, out, func(member int) []byte { return blockOf(member, in(member)) }); err == nil {
				m.foldBlocks(in(me), out(me), blocks, share)
			}
		case inPlace:
			for member := range n {
				copy(blocks[member*share:], out(member))
			}
			err = m.exchange(peers, func(member int) []byte { return blockOf(member, out(member)) }, in)
		default:
			if s.done == 0 {
				s.keepOwn(me, done, share)
			}
			err = m.exchange(peers, out, in)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pace returns how much of each part moves in a pass, and with how many members at a time. All members agree on both.
func (m *msgTeam) pace(s *allToAllV) (share, peers int) {
	switch n := m.subgroup.size; {
	case s.fold:
		return min(s.longest, shareOf(foldBytes, n)), passPeers
	case s.out.common: // which needs no scratch space
		return s.longest, passPeers
	case m.team.call.Kind == AllToAll && s.longest >= pairwiseBytes:
		share = min(s.longest, 2*pairwiseBytes, shareOf(mostPassBytes, n))
		return share, min(max(pairwiseBytes/share, 1), passPeers)
	default:
		return min(s.longest, shareOf(passBytes, n)), passPeers
	}
}

// exchange is a pass that sends and receives what is not empty.
func (m *msgTeam) exchange(peers int, out, in func(member int) []byte) error {
	return m.pass(peers, func(from int) { unlessEmpty(m.expect, from, in(from)) }, func(to int) { unlessEmpty(m.send, to, out(to)) })
}

// pass meets every other member, in rounds of so many each way.
func (m *msgTeam) pass(peers int, expect, send func(member int)) error {
	me, n := m.subgroup.place, m.subgroup.size
	for first := 1; first < n; first += peers {
		end := min(first+peers, n)
		for i := first; i < end; i++ {
			expect((me + n - i) % n)
		}
		for i := first; i < end; i++ {
			send((me + i) % n)
		}
		if err := m.complete(); err != nil {
			return err
		}
	}
	return nil
}

// foldBlocks sets dst to the reduction of own, at this member's place, and the others' blocks of share bytes each.
func (m *msgTeam) foldBlocks(dst, own, blocks []byte, share int) {
	m.leaves = slices.Grow(m.leaves[:0], m.subgroup.size)[:m.subgroup.size]
	for member := range m.leaves {
		m.leaves[member] = raw.Data(blocks[member*share:])
	}
	m.leaves[m.subgroup.place] = raw.Data(own)
	m.team.reducer.Fold(dst, m.leaves, 0)
	clear(m.leaves)
}
