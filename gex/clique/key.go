package clique

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gogex/gogex/gex"
)

const (
	maxName = 256  // bytes, of a run or a ring
	maxKeys = 1024 // different ones in a request
)

// Key names a clique. Ranks are in the cache's team, and Ranks[i] is rank i of the communicator, so two orders of the
// same ranks are two cliques. Name is the ring's id, which tells apart cliques with equal Ranks. It may be empty.
type Key struct {
	Name  string
	Ranks []int
}

// id is equal for equal keys, and is how errors show them.
func (k Key) id() string { return fmt.Sprintf("ring %q over %v", k.Name, k.Ranks) }

func (k Key) check(caller, size int) error {
	if len(k.Name) > maxName {
		return fmt.Errorf("a ring's name of %d bytes is %w (the most is %d)", len(k.Name), gex.ErrBounds, maxName)
	}
	seen := make(map[int]bool, min(len(k.Ranks), size))
	for _, rank := range k.Ranks {
		switch {
		case rank < 0 || rank >= size:
			return fmt.Errorf("rank %d of ring %q is %w (the team has %d ranks)", rank, k.Name, gex.ErrBounds, size)
		case seen[rank]:
			return fmt.Errorf("rank %d is repeated in ring %q", rank, k.Name)
		}
		seen[rank] = true
	}
	if !seen[caller] {
		return fmt.Errorf("%s leaves out the caller, rank %d", k.id(), caller)
	}
	return nil
}

// distinct checks a request's keys, and returns copies of them by id.
func distinct(keys []Key, caller, size int) (map[string]Key, error) {
	byID := map[string]Key{}
	for _, k := range keys {
		if err := k.check(caller, size); err != nil {
			return nil, err
		}
		if byID[k.id()] = (Key{k.Name, slices.Clone(k.Ranks)}); len(byID) > maxKeys {
			return nil, fmt.Errorf("the number of different keys is %w (the most is %d)", gex.ErrBounds, maxKeys)
		}
	}
	return byID, nil
}

// partners returns one valid key with all the ranks that keys, which need not be valid, put in a clique with the caller.
func partners(keys []Key, caller, size int) Key {
	ranks := map[int]bool{caller: true}
	for _, k := range keys {
		if !slices.Contains(k.Ranks, caller) {
			continue
		}
		for _, rank := range k.Ranks {
			if rank >= 0 && rank < size {
				ranks[rank] = true
			}
		}
	}
	return Key{Ranks: slices.Sorted(maps.Keys(ranks))}
}

// ranksIn returns the members of k as ranks in another clique, if that has them all.
func (k Key) ranksIn(parent Key) (ranks []int, ok bool) {
	places := make(map[int]int, len(parent.Ranks))
	for place, rank := range parent.Ranks {
		places[rank] = place
	}
	ranks = make([]int, len(k.Ranks))
	for i, rank := range k.Ranks {
		if ranks[i], ok = places[rank]; !ok {
			return nil, false
		}
	}
	return ranks, true
}
