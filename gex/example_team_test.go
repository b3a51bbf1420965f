package gex_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
)

// The columns of a grid that is two ranks wide, each from the bottom up.
func ExampleTeam_Split() {
	onRanks(4, func(ctx context.Context, c *gex.Client) {
		column, err := c.World().Split(ctx, c.Rank()%2, -c.Rank())
		check(err)
		if column.Rank() == 0 {
			fmt.Println("column", c.Rank()%2, "is ranks", column.JobRank(0), "and", column.JobRank(1))
		}
		check(column.Close(ctx))
	})
	// Unordered output:
	// column 0 is ranks 2 and 0
	// column 1 is ranks 3 and 1
}

func ExampleTeam_Subteam() {
	onRanks(4, func(ctx context.Context, c *gex.Client) {
		ends := []int{3, 0}
		if !slices.Contains(ends, c.Rank()) {
			return // only the members call
		}
		team, err := c.World().Subteam(ctx, "ends", ends)
		check(err)
		fmt.Println("rank", c.Rank(), "is member", team.Rank())
		check(team.Close(ctx))
	})
	// Unordered output:
	// rank 3 is member 0
	// rank 0 is member 1
}
