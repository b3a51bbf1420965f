package fabric

import (
	"errors"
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
// rank can tell which is the lowest that has such hardware, and that one speaks.
func (f *Fabric) warnOfUnusable(cards []card) {
	unusable := func(rank int) bool {
		return slices.ContainsFunc(f.candidates, func(c *candidate) bool { return c.standings != nil && c.standings[rank].Unusable })
	}
	if !unusable(f.rank) {
		return
	}
	var ranks []int
	for rank := range cards {
		if unusable(rank) && f.slowPeer(rank, cards) >= 0 {
			if ranks = append(ranks, rank); ranks[0] != f.rank {
				return
			}
		}
	}
	if ranks == nil {
		return
	}
	route := f.routes[f.slowPeer(f.rank, cards)]
	if _, rdma := route.end.(conduit.RDMA); rdma { // the last candidate, of which there are no standings
		return
	}
	faulty := slices.DeleteFunc(slices.Clone(f.candidates), func(c *candidate) bool { return !errors.Is(c.whyNot, conduit.ErrUnusable) })
	warn.Once("%s cannot use the RDMA hardware that is there, and will use %s, which is slower. On rank %d: %s",
		errs.Ranks(ranks), route.Name, f.rank, passedOver(faulty))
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
