package ibv

import (
	"cmp"
	"slices"
)

// address is what other ranks need in order to reach a port.
type address struct {
	Adapter           string
	Port              int
	Kind              string // equal for ports that may be able to reach one another
	Speed, Preference int

	LID        uint16
	GID        [16]byte
	NeedsGID   bool
	Mailbox    uint32 // the number of its datagram endpoint
	MTU, Reads int

	Network int // once the probes are over: equal for ports that do reach one another
}

// card is a rank's ports: at first all that it could use, and in the end its rails. Of those, the first is on the
// network that most ranks share, and the last is the best.
type card struct {
	Host  string
	Ports []address
}

// findings is the card of the round between.
type findings struct {
	Distances []int // of each port
	Answered  []probe
}

// A probe goes from a port of this rank's to one of another's. Ports are named by their places on the cards.
type probe struct{ From, Rank, To int }

// leaders returns for each rank the lowest of its host that has the same ports. Only those probe, and are probed.
func leaders(cards []card) []int {
	lowest, onHost := make([]int, len(cards)), map[string][]int{}
	for rank, c := range cards {
		same := slices.IndexFunc(onHost[c.Host], func(other int) bool {
			return slices.EqualFunc(c.Ports, cards[other].Ports, func(a, b address) bool { a.Mailbox = b.Mailbox; return a == b })
		})
		if same < 0 {
			same, onHost[c.Host] = len(onHost[c.Host]), append(onHost[c.Host], rank)
		}
		lowest[rank] = onHost[c.Host][same]
	}
	return lowest
}

// probesOf returns those that a rank makes: from each port to all of its kind at the first and at the latest leader that
// have any. So the work does not grow with the job, and one host that is cut off does not divide the others.
func probesOf(me int, cards []card) (probes []probe) {
	lowest := leaders(cards)
	if lowest[me] != me {
		return nil
	}
	for from, own := range cards[me].Ports {
		var alike []int
		for rank, c := range cards[:me] {
			if lowest[rank] == rank && slices.ContainsFunc(c.Ports, func(a address) bool { return a.Kind == own.Kind }) {
				alike = append(alike[:min(len(alike), 1)], rank)
			}
		}
		for _, rank := range alike {
			for to, other := range cards[rank].Ports {
				if other.Kind == own.Kind {
					probes = append(probes, probe{from, rank, to})
				}
			}
		}
	}
	return probes
}

// joinNetworks sets every port's Network. Two ports that reach a third are taken to reach one another.
func joinNetworks(cards []card, found []findings) {
	parent := map[int]int{}
	root := func(rank, place int) int {
		node := rank*mostPorts + place
		for next, has := parent[node]; has; next, has = parent[node] {
			if above, has := parent[next]; has {
				parent[node] = above
			}
			node = next
		}
		return node
	}
	for rank, f := range found {
		for _, p := range f.Answered {
			if a, b := root(rank, p.From), root(p.Rank, p.To); a != b {
				parent[max(a, b)] = min(a, b)
			}
		}
	}
	for rank, leader := range leaders(cards) {
		for place := range cards[rank].Ports {
			cards[rank].Ports[place].Network = root(leader, place)
		}
	}
}

// commonNetworks returns for each rank the network on which it meets all that it reaches, or -1. The one with most ranks
// takes them first, and of those that tie the fastest.
func commonNetworks(cards []card) []int {
	type score struct{ network, ranks, speed, preference int }
	common := slices.Repeat([]int{-1}, len(cards))
	for {
		scores := map[int]score{}
		for rank, c := range cards {
			for place, a := range c.Ports { // the fastest come first
				if common[rank] < 0 && c.on(a.Network) == place {
					s := scores[a.Network]
					scores[a.Network] = score{a.Network, s.ranks + 1, s.speed + a.Speed, s.preference + a.Preference}
				}
			}
		}
		var best score
		for _, s := range scores {
			if cmp.Or(s.ranks-best.ranks, s.speed-best.speed, best.preference-s.preference, best.network-s.network) > 0 {
				best = s
			}
		}
		if best.ranks == 0 {
			return common
		}
		for rank, c := range cards {
			if common[rank] < 0 && c.on(best.network) >= 0 {
				common[rank] = best.network
			}
		}
	}
}

// on returns the place of the first port on a network, or -1.
func (c card) on(network int) int {
	return slices.IndexFunc(c.Ports, func(a address) bool { return a.Network == network })
}

// mostRails is what fits a window's key, which has the key of each.
const mostRails = 2

// chooseRails returns the places of a rank's rails among its ports, whose networks are known. The best port is the
// fastest that leads to another host, then the nearest, and then the one that fewest of the host's lower ranks have taken.
func chooseRails(me int, cards []card, found []findings) []int {
	type physical struct {
		adapter string
		port    int
	}
	common, leadsOut, taken := commonNetworks(cards), map[int]bool{}, map[physical]int{}
	for _, c := range cards {
		for _, a := range c.Ports {
			leadsOut[a.Network] = leadsOut[a.Network] || c.Host != cards[me].Host
		}
	}
	best := func(rank int, anyNetwork bool) int {
		var key []int
		choice := -1
		for place, a := range cards[rank].Ports {
			apart := 0
			if a.Network != common[rank] {
				apart = 1
			}
			k := []int{-a.Speed, a.Preference, found[rank].Distances[place], taken[physical{a.Adapter, a.Port}], apart}
			if (apart == 0 || anyNetwork && leadsOut[a.Network]) && (choice < 0 || slices.Compare(k, key) < 0) {
				choice, key = place, k
			}
		}
		return choice
	}
	for rank, c := range cards[:me] {
		if c.Host == cards[me].Host && len(c.Ports) > 0 {
			a := c.Ports[best(rank, true)]
			taken[physical{a.Adapter, a.Port}]++
		}
	}
	return slices.Compact([]int{best(me, false), best(me, true)})
}

// route is the way to a peer.
type route struct {
	address
	rail     int   // this rank's
	keyShift uint8 // where a window has the key for the peer's rail
	// flush says that a write is complete only after a read behind it. An adapter acknowledges data that has yet to cross
	// its bus. That is enough only if all news of the write must cross the same bus after it.
	flush bool
}

// routesOf returns a rank's route to each that it reaches, from the last cards.
func routesOf(me int, cards []card) []*route {
	own, routes := cards[me].Ports, make([]*route, len(cards))
	adapter, several, outsiders := map[string]string{}, map[string]bool{}, false
	for _, c := range cards {
		outsiders = outsiders || len(c.Ports) == 0 || c.Ports[0].Network != own[0].Network
		for _, a := range c.Ports {
			adapter[c.Host] = cmp.Or(adapter[c.Host], a.Adapter)
			several[c.Host] = several[c.Host] || adapter[c.Host] != a.Adapter
		}
	}
	for rank, c := range cards {
		if len(c.Ports) == 0 || c.Ports[0].Network != own[0].Network {
			continue
		}
		ours, theirs := len(own)-1, len(c.Ports)-1
		if own[ours].Network != c.Ports[theirs].Network {
			ours, theirs = 0, 0
		}
		routes[rank] = &route{address: c.Ports[theirs], rail: ours, keyShift: uint8(32 * theirs), flush: outsiders || several[c.Host]}
	}
	return routes
}
