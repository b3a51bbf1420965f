package rma

import (
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/mk"
)

func TestLateNewsOfAStreamsOwnResetLeavesItsWaitHinted(t *testing.T) {
	var all streams
	all.init()
	w := &streamWait{
		streamOp: &streamOp{stream: new(mk.Stream)}, desc: new(SegmentDesc), Range: Range{Least: 1, Most: 1}, peeked: new(atomic.Uint64),
	}
	defer all.listen(w)()
	w.peeked.Store(1)
	all.hint(Addr{}, 1, nil)
	if all.hint(Addr{}, 0, w.stream); !w.hinted.Load() {
		t.Error("the stream's earlier reset undid a peer's later signal")
	}
	if all.hint(Addr{}, 0, new(mk.Stream)); w.hinted.Load() {
		t.Error("another stream's reset was ignored")
	}
}
