package udp

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/numeric/simd"
)

const (
	// maxMTU keeps loopback's datagrams from making the windows coarse.
	maxMTU = 9000
	// safeMTU is for a kernel that may fragment. Every IPv6 path carries it, and so do IPv4's tunnels.
	safeMTU = 1280
	// leastSize has room for an acknowledgement with half its ranges.
	leastSize = dataAt + simd.TagSize + 256
)

// commonMTUs are tried below the interfaces' own: Ethernet's, that of most tunnels, and the least of IPv6 and IPv4.
var commonMTUs = []int{1500, 1400, 1280, 576}

// A link is a pair of interfaces, by their indexes. near is zero where the kernel's routes decide.
type link struct{ near, far int }

// A candidate is one way that may lead to a peer.
type candidate struct {
	address netip.AddrPort
	binding int
	link    link
	mtu     int  // zero if it is not to be tried
	speed   int  // the lower that its ends claim, in Mbit/s; zero if neither does
	local   bool // it is on one of this host's subnets

	beaten    bool          // its link has lost the data in a race, and has not won since
	hold      time.Duration // the length of its link's last hold-down
	heldUntil time.Duration // the end of that
	failure   error         // of the last hello
	size      int           // of the longest hello answered since the latest search began
	roundTrip time.Duration // of the last such hello; zero if it has never answered
}

// compare puts first the candidate that looks better.
func (c candidate) compare(other candidate) int {
	return cmp.Or(order(other.beaten, c.beaten), order(c.local, other.local), other.speed-c.speed, other.mtu-c.mtu)
}

// order puts true before false.
func order(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// sizeFor returns the longest datagram that an MTU carries.
func (c *candidate) sizeFor(mtu int) int {
	if c.address.Addr().Is4() {
		return (mtu - 28) &^ 7
	}
	return (mtu - 48) &^ 7
}

func (c *endpoint) routeTo(to *candidate) route {
	return route{to.binding, c.sockets.address(to.address)}
}

// candidates returns the ways to a peer, the best-looking first, and whether they take more than one link.
func (c *endpoint) candidates(theirs card) (all []candidate, several bool) {
	isOwn := func(remote hostAddress) bool {
		return slices.ContainsFunc(c.own.Addresses, func(a hostAddress) bool { return a.Prefix.Addr() == remote.Prefix.Addr() })
	}
	sameHost := !slices.ContainsFunc(theirs.Addresses, func(a hostAddress) bool { return !isOwn(a) })
	for _, remote := range theirs.Addresses {
		to := candidate{address: netip.AddrPortFrom(remote.Prefix.Addr(), theirs.Port), link: link{far: remote.Index}}
		ways := c.ways(to, remote)
		switch {
		case len(ways) == 0:
			to.failure = errors.New("this rank has no address of that family")
		case !sameHost && isOwn(remote):
			// Such as a container bridge's. Any user of this host could listen there, and pass hellos on to pose as the path.
			to.failure = errors.New("this host has that address too")
		default:
			all = append(all, ways...)
			continue
		}
		all = append(all, to)
	}
	slices.SortStableFunc(all, candidate.compare)
	return all, !sameHost && slices.ContainsFunc(all, func(to candidate) bool { return to.mtu > 0 && to.link != all[0].link })
}

// ways completes a candidate from each of this rank's addresses that suits it: those on its subnet, or else those of its
// family. Sockets on the wildcard leave the choice to the kernel, and so have one way at most.
func (c *endpoint) ways(to candidate, remote hostAddress) (ways []candidate) {
	address, bound := remote.Prefix.Addr(), c.config.Interfaces != ""
	to.local = slices.ContainsFunc(c.own.Addresses, func(a hostAddress) bool { return a.Prefix.Contains(address) })
	for i, own := range c.own.Addresses {
		if own.Prefix.Addr().Is4() != address.Is4() || to.local && !own.Prefix.Contains(address) {
			continue
		}
		way := to
		way.mtu, way.speed = min(own.MTU, remote.MTU, maxMTU), remote.Speed
		if c.sockets.fragment {
			way.mtu = min(way.mtu, safeMTU)
		}
		if bound || to.local {
			way.link.near, way.speed = own.Index, min(cmp.Or(own.Speed, remote.Speed), cmp.Or(remote.Speed, own.Speed))
		}
		if bound {
			way.binding = i
		}
		ways = append(ways, way)
	}
	if !bound && len(ways) > 1 {
		return []candidate{slices.MinFunc(ways, candidate.compare)}
	}
	return ways
}
