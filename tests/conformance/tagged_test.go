package conformance

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
)

// taggedCases put package msg on every conduit. Its own tests have the model.
var taggedCases = []testCase{{"tagged-ring", taggedRing, anyJob}}

// taggedRing passes messages to the next rank: eager ones, the shortest that is not, and one of several pieces.
func taggedRing(r *rank) {
	lengths := []int{0, 8, 64 << 10, 64<<10 + 1, 600 << 10}
	m, next, previous := must(msg.Open(r.ctx, r.world)), (r.me+1)%r.n, (r.me+r.n-1)%r.n
	const last = 100
	var sent []gex.Event
	for _, round := range []int{0, len(lengths)} {
		for i, length := range lengths {
			sent = append(sent, msg.SendNB(m, next, round+i, pattern(length, r.me, round+i)))
		}
	}
	sent = append(sent, msg.SendNB(m, next, last, make([]byte, 100<<10)))

	check := func(tag int, status msg.Status, data []byte) {
		length := lengths[tag%len(lengths)]
		equal("the status", status, msg.Status{Source: previous, Tag: tag, Len: length})
		same(fmt.Sprint("the message with tag ", tag), data[:length], pattern(length, previous, tag))
	}
	must(msg.Probe(r.ctx, m, previous, last))
	r.refused(errOf(msg.Recv(r.ctx, m, previous, last, make([]byte, 1))), gex.ErrMismatch, "dst has room for 1")

	// The second round is taken first and backwards, each after a receive that is given up as its data lands.
	for tag := 2*len(lengths) - 1; tag >= len(lengths); tag-- {
		dst := make([]byte, lengths[tag-len(lengths)])
		request := msg.RecvNB(m, previous, tag, dst)
		if request.Cancel() {
			r.refused(errOf(request.Wait(r.ctx)), context.Canceled)
			dst = make([]byte, len(dst))
			request = msg.RecvNB(m, msg.AnySource, tag, dst)
		}
		check(tag, must(request.Wait(r.ctx)), dst)
	}
	for tag := range lengths {
		data, status, err := msg.RecvNew[byte](r.ctx, m, msg.AnySource, msg.AnyTag)
		ok(err)
		check(tag, status, data)
	}
	ok(gex.WaitAll(r.ctx, sent...))
	ok(m.Close(r.ctx))
}
