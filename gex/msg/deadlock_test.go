package msg_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
)

// waitWith returns the wait of a call with a tag, once the detector of deadlocks could find it.
func (r *rank) waitWith(tag int) *engine.Wait {
	for ; ; time.Sleep(100 * time.Microsecond) {
		ok(r.ctx.Err())
		for _, w := range (*collective.Team)(r.c.World()).Engine().Waits() {
			if strings.Contains(w.About().Call, fmt.Sprintf("tag %d)", tag)) {
				return w
			}
		}
	}
}

// The detector fails the waits that it found a while ago, and one may have ended since.
func TestFailingAWaitThatHasEndedCancelsNoOtherCall(t *testing.T) {
	const calls = 5
	onRanksOf(t, 1, func(r *rank) {
		send := func(tag int) { ok(msg.Send(r.ctx, r.m, 0, tag, make([]int, long))) }
		receive := func(tag int) { must(msg.Recv(r.ctx, r.m, 0, tag, make([]int, long))) }
		for _, ends := range [][2]func(int){{send, receive}, {receive, send}} {
			var waiter sync.WaitGroup
			waiter.Go(func() {
				for tag := range calls {
					ends[0](tag)
				}
			})
			var earlier *engine.Wait
			for tag := range calls {
				w := r.waitWith(tag)
				if earlier != nil {
					earlier.Fail(gex.ErrDeadlock, nil)
				}
				earlier = w
				ends[1](tag)
			}
			waiter.Wait()
		}
	})
}
