package fusedtest

import (
	"slices"

	"github.com/gogex/gogex/internal/device/fused"
)

// launchGroup enqueues one member's Sends, Recvs and gates together, on a stream that no order has.
func (t *Team) launchGroup(inGraph bool, parts ...*part) {
	var lanes [][]Launch
	for _, p := range parts {
		at := slices.IndexFunc(lanes, func(lane []Launch) bool { return lane[0].Order == p.Order })
		if at < 0 {
			at, lanes = len(lanes), append(lanes, nil)
		}
		lanes[at] = append(lanes[at], t.admit(inGraph, p))
	}
	t.m.LaunchGroup(fused.Orders, lanes)
}

func (t *Team) shortMessage(from, to int) (send, recv *part) {
	return t.message(call{elements: t.random.IntN(1 << t.random.IntN(9)), channels: 1 + t.random.IntN(4)}, from, to)
}

// groups has messages between any members, twice over. Some members make plain calls, and some groups need the tables.
func groups(t *Team) {
	size, plain := len(t.members), t.random.IntN(2*len(t.members))
	for range 2 {
		count, inGraph := 1+t.random.IntN(12), t.random.IntN(4) == 0
		if t.seed%10 == 3 {
			count = size * fused.InlineHalves
		}
		halves := make([][]*part, size)
		for range count {
			from, to := t.random.IntN(size), t.random.IntN(size)
			send, recv := t.shortMessage(from, to)
			halves[from] = append(halves[from], send)
			halves[to] = append(halves[to], recv)
		}
		for rank, own := range halves {
			if rank == plain {
				t.launch(own...)
			} else if len(own) > 0 {
				t.launchGroup(inGraph, own...)
			}
		}
	}
	t.finish()
}

// groupInAnyOrder has a peer take a group's Send, which waits, and give its Recv on one stream, in either order.
func groupInAnyOrder(t *Team) {
	long := call{elements: fused.PieceBytes + 50, channels: 2, whole: true}
	send, theirRecv := t.message(long, 0, 1)
	theirSend, recv := t.message(long, 1, 0)
	t.launchGroup(false, send, recv)
	theirs := []*part{theirRecv, theirSend}
	t.launchOn(0, false, theirs[t.seed%2])
	t.launchOn(0, false, theirs[1-t.seed%2])
	t.finish()
}

// gatedLane follows a Recv on another stream, which cannot end until the group's other lane has.
func gatedLane(t *Team) {
	theirFirst, first := t.shortMessage(1, 0)
	theirSecond, second := t.shortMessage(1, 0)
	send, theirRecv := t.shortMessage(0, 1)
	t.launch(first)
	t.launchGroup(false, gateFor(first), second, send)
	for _, p := range []*part{theirRecv, theirFirst, theirSecond} {
		t.launchOn(0, false, p)
	}
	t.finish()
}

// mismatchInALane has the second of three Recvs differ. The first ends well, and the others take nothing.
func mismatchInALane(t *Team) {
	var sends, recvs []*part
	for range 3 {
		send, recv := t.shortMessage(0, 1)
		sends, recvs = append(sends, send), append(recvs, recv)
	}
	sends[1], _ = t.shortMessage(0, 1)
	t.launchGroup(false, sends...)
	t.launchGroup(false, recvs...)
	t.until(recvs[1], "Cause", cause, fused.Mismatch)
	t.expect(recvs[1], "Own", own, recvs[1].Signature[:]...)
	t.settle(1)
	t.release(1, recvs[1])
	t.settle(0)
	t.expect(recvs[0], "Serial", serial, 1)
	t.check(recvs[0])
	t.untouched(recvs[1:]...)
}
