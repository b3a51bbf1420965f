// Uts is the Unbalanced Tree Search: it counts the nodes of a tree whose subtrees differ wildly in size, so that ranks must
// steal work to stay busy.
//
//	go run ./cmd/gexrun -n 4 ./examples/uts
//
// The default tree is the benchmark's T3, whose counts are published. The communication is in search.go.
package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

const (
	maxRootChildren, maxChildren = 1 << 20, 100
	// maxGrowth is the most children that a node may have on average. Much above 1, the tree is likely to have no end.
	maxGrowth = 1.0001
)

var (
	t3       = tree{rootChildren: 2000, q: 0.124875, m: 8, seed: 42}
	t3Counts = counts{nodes: 4_112_897, leaves: 3_599_034, depth: 1572}
	chosen   tree
)

func main() {
	flag.IntVar(&chosen.rootChildren, "b", t3.rootChildren, "the root has `n` children")
	flag.Float64Var(&chosen.q, "q", t3.q, "the `probability` that another node has children")
	flag.IntVar(&chosen.m, "m", t3.m, "it then has `n`")
	flag.IntVar(&chosen.seed, "r", t3.seed, "the root's `seed`")
	spmd.Main("uts", run)
}

func run(ctx context.Context, c *gex.Client) error {
	switch t := chosen; {
	case t.rootChildren < 0 || t.rootChildren > maxRootChildren:
		return spmd.Refuse("-b is %d: want 0 to %d", t.rootChildren, maxRootChildren)
	case t.m < 1 || t.m > maxChildren:
		return spmd.Refuse("-m is %d: want 1 to %d", t.m, maxChildren)
	case !(t.q >= 0 && t.q < 1 && t.q*float64(t.m) <= maxGrowth):
		return spmd.Refuse("-q is %v: want 0 to 1/%d, or the tree may have no end", t.q, t.m)
	}
	var clock spmd.Clock
	var own, sum counts
	err := clock.Time(ctx, c, func() (err error) {
		own, err = count(ctx, c.World(), chosen)
		return err
	})
	if err != nil {
		return err
	}
	all, err := coll.AllGatherVal(ctx, c.World(), own)
	if err != nil || c.Rank() != 0 {
		return err
	}
	least := own.nodes
	for _, found := range all {
		sum.add(found)
		least = min(least, found.nodes)
	}
	fmt.Printf("nodes     %d\n", sum.nodes)
	fmt.Printf("leaves    %d\n", sum.leaves)
	fmt.Printf("depth     %d\n", sum.depth)
	fmt.Printf("ranks     %d\n", c.Size())
	fmt.Printf("steals    %d\n", sum.steals)
	fmt.Printf("least     %d nodes on one rank\n", least)
	fmt.Printf("time      %.6f s\n", clock.Seconds())
	fmt.Printf("rate      %.4g million nodes/s\n", float64(sum.nodes)/clock.Seconds()/1e6)
	if sum.steals = 0; chosen != t3 {
		return nil
	}
	if sum != t3Counts {
		return fmt.Errorf("T3 has %d nodes, %d leaves and a depth of %d", t3Counts.nodes, t3Counts.leaves, t3Counts.depth)
	}
	fmt.Println("check     these are the published counts of T3")
	return nil
}
