package fabric

import (
	"slices"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/diag/warn"
)

// standing is what came of a candidate on one rank.
type standing struct {
	Network  int32 // the lowest rank that it reaches, or -1
	Direct   bool  // it has RDMA, or shares memory
	Unusable bool  // its hardware is there, and does not serve every peer
}

// warnOfUnusable gives the job's one warning about hardware that would have spared it a conduit without RDMA. Every
// rank can tell which is the lowest that has such hardware, and that one speaks. Hardware that is out of order comes
// before hardware that only lacks its like at the other end, as its rank knows the cause.
func (f *Fabric) warnOfUnusable(cards []card) {
	slow := f.slowPeer(f.rank, cards)
	if slow < 0 {
		return
	}
	route := f.routes[slow]
	if _, rdma := route.end.(conduit.RDMA); rdma { // the last candidate, of which there are no standings
		return
	}
	for _, has := range []func(standing) bool{
		func(s standing) bool { return s.Unusable },
		func(s standing) bool { return s.Direct },
	} {
		hardware := func(rank int) []*candidate {
			return slices.DeleteFunc(slices.Clone(f.candidates[1:]), func(c *candidate) bool { return c.standings == nil || !has(c.standings[rank]) })
		}
		var ranks []int
		for rank := range cards {
			if len(hardware(rank)) > 0 && f.slowPeer(rank, cards) >= 0 {
				if ranks = append(ranks, rank); ranks[0] != f.rank {
					return
				}
			}
		}
		if ranks != nil {
			warn.Once("%s cannot use the RDMA hardware that is there, and will use %s, which is slower. On rank %d: %s",
				errs.Ranks(ranks), route.Name, f.rank, passedOver(hardware(f.rank)))
			return
		}
	}
}

// slowPeer returns a rank on another host that the given one reaches without RDMA, or -1.
func (f *Fabric) slowPeer(rank int, cards []card) int {
	for peer := range cards {
		route := slices.IndexFunc(f.candidates, func(c *candidate) bool {
			return c.standings != nil && c.standings[rank].Network >= 0 && c.standings[rank].Network == c.standings[peer].Network
		})
		if (route < 0 || !f.candidates[route].standings[rank].Direct) && cards[peer].Host.Network() != cards[rank].Host.Network() {
			return peer
		}
	}
	return -1
}
