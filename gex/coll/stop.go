package coll

import (
	"context"

	"github.com/gogex/gogex/gex"
)

// StopRequested reports, alike on every member, whether [gex.StopRequested] is true on any. It is an AllReduce of one
// number. Call it between steps, and write a checkpoint once it is true.
func StopRequested(ctx context.Context, t *gex.Team) (bool, error) {
	asked := []int32{0}
	if gex.StopRequested() {
		asked[0] = 1
	}
	err := AllReduce(ctx, t, asked, asked, gex.Max)
	return err == nil && asked[0] == 1, err
}
