// Package nas is the part of NAS IS that needs no communication: the problem, its published answers and the loops.
package nas

import (
	"fmt"

	"github.com/gogex/gogex/examples/internal/npb"
)

const (
	Rounds = 10 // that are timed
	Probes = 5  // keys whose places are checked in each round
)

// A Class is a size of the problem.
type Class struct {
	Keys, Max int         // how many keys there are, and the value that all are below
	Probe     [Probes]int // the indexes of the keys to check

	smaller [Probes]int // how many keys are smaller than each of those, in round `since`
	since   int
}

// Find returns the class of a name, as NPB 3.4 defines it.
func Find(name string) (Class, error) {
	switch name {
	case "S", "s":
		return Class{Keys: 1 << 16, Max: 1 << 11, Probe: [...]int{48427, 17148, 23627, 62548, 4431},
			smaller: [...]int{0, 18, 346, 64917, 65463}}, nil
	case "A", "a":
		return Class{Keys: 1 << 23, Max: 1 << 19, Probe: [...]int{2112377, 662041, 5336171, 3642833, 4250760},
			smaller: [...]int{104, 17523, 123928, 8288932, 8388264}, since: 1}, nil
	}
	return Class{}, fmt.Errorf("-class is %q: want S or A", name)
}

// Generate fills keys with those from index first on.
func (c Class) Generate(keys []int32, first int) {
	random := npb.After(4 * first)
	for i := range keys {
		var sum uint64
		for range 4 {
			sum += random.Next()
		}
		keys[i] = int32(sum / (4 << npb.Bits / uint64(c.Max)))
	}
}

// Change makes a round's two changes, where they fall among keys, which start at index first.
func (c Class) Change(keys []int32, first, round int) {
	for _, change := range [][2]int{{round, round}, {round + Rounds, c.Max - round}} {
		if i := change[0] - first; i >= 0 && i < len(keys) {
			keys[i] = int32(change[1])
		}
	}
}

// CheckRound compares how many keys are smaller than each probe with the published numbers.
func (c Class) CheckRound(round int, smaller [Probes]int) error {
	for i, got := range smaller {
		want := c.smaller[i] + (round - c.since)
		if i >= 3 {
			want = c.smaller[i] - (round - c.since)
		}
		if got != want {
			return fmt.Errorf("in round %d, %d keys are smaller than key %d, but NPB has %d", round, got, c.Probe[i], want)
		}
	}
	return nil
}

// CheckSorted checks that sorted holds the last round's keys, in order.
func (c Class) CheckSorted(sorted []int32) error {
	keys := make([]int32, c.Keys)
	c.Generate(keys, 0)
	for round := 1; round <= Rounds; round++ {
		c.Change(keys, 0, round)
	}
	if len(sorted) != len(keys) {
		return fmt.Errorf("%d keys were sorted, but there are %d", len(sorted), len(keys))
	}
	copies := make([]int32, c.Max)
	for _, key := range keys {
		copies[key]++
	}
	i := 0
	for want, n := range copies {
		for range n {
			if sorted[i] != int32(want) {
				return fmt.Errorf("sorted key %d is %d, but should be %d", i, sorted[i], want)
			}
			i++
		}
	}
	return nil
}
