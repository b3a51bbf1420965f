package fusedtest

import "github.com/gogex/gogex/internal/device/fused"

func (t *Team) anyCollective() []*part {
	return t.collective(t.short(collectives[t.random.IntN(len(collectives))]))
}

// until runs while the host watches a word of a Control, so that it sees no more than that word publishes.
func (t *Team) until(p *part, name string, field uintptr, value uint64) {
	t.t.Helper()
	t.run(func() bool { return t.load(p, field) == value })
	t.expect(p, name, field, value)
}

// waitsFor checks that a launch says who is late.
func (t *Team) waitsFor(p *part, member uint64) {
	t.t.Helper()
	t.until(p, "Waiting", waiting, t.order(p).runs)
	t.expect(p, "Late", late, member)
	t.expect(p, "Own", own, p.Signature[:]...)
}

// gaveUp checks that released launches end with nothing taken. The next, which has no peers to touch, must give up too.
func (t *Team) gaveUp(parts ...*part) {
	t.t.Helper()
	t.release(1, parts...)
	for _, p := range parts {
		next := *p
		next.Workspaces = [fused.MaxMembers]uint64{}
		next.Workspaces[p.Rank] = p.Workspaces[p.Rank]
		t.launch(&next)
	}
	t.settle(0)
	t.untouched(parts...)
	for _, p := range parts {
		t.expect(p, "Runs", runs, t.order(p).runs)
		t.expect(p, "Serial", serial, p.Serial-1)
	}
}

func lateMember(t *Team) {
	parts := t.anyCollective()
	t.launch(parts[:2]...)
	t.run(func() bool { return t.load(parts[0], waiting) != 0 })
	t.expect(parts[0], "Own", own, parts[0].Signature[:]...)
	t.settle(2)
	t.launch(parts[2])
	// Serial publishes Dst, which may be the host's memory, and Runs publishes Serial.
	t.until(parts[0], "Serial", serial, 1)
	t.check(parts[0])
	t.until(parts[1], "Runs", runs, start.runs+1)
	t.expect(parts[1], "Serial", serial, 1)
	t.finish()
}

func (t *Team) expectMismatch(p *part, other *part) {
	t.t.Helper()
	t.expect(p, "Cause", cause, fused.Mismatch)
	t.expect(p, "Peer", peer, other.Rank)
	t.expect(p, "Own", own, p.Signature[:]...)
	t.expect(p, "Theirs", theirs, other.Signature[:]...)
}

// mismatch gives one member another call, or the same but for one bit of its signature.
func mismatch(t *Team) {
	if len(t.members) == 1 {
		return
	}
	t.launch(t.anyCollective()...)
	t.finish()
	parts, odd := t.anyCollective(), t.random.IntN(len(t.members))
	if t.seed%2 == 0 {
		parts[odd] = t.anyCollective()[odd]
	} else {
		parts[odd].Signature[t.seed/2%4] ^= 1 << t.random.IntN(64)
	}
	t.launch(parts...)
	// A member may report nothing, if its peers' blocks give up before they have all sent their signatures.
	reported := func() (some bool) {
		for _, p := range parts {
			if t.load(p, cause) != 0 {
				other := parts[t.load(p, peer)]
				if t.expectMismatch(p, other); other.Signature == p.Signature {
					t.fatalf("member %d blames %d, which agrees with it", p.Rank, other.Rank)
				}
				some = true
			}
		}
		return some
	}
	t.run(reported)
	if t.settle(len(parts)); !reported() {
		t.fatalf("nobody reports the mismatch")
	}
	for _, p := range parts {
		t.expect(p, "Waiting", waiting, t.order(p).runs)
	}
	t.gaveUp(parts...)
}

func mismatchedMessage(t *Team) {
	send, _ := t.message(call{elements: t.random.IntN(200), channels: 1}, 0, 1)
	_, recv := t.message(call{elements: t.random.IntN(200), channels: 1 + t.random.IntN(2)}, 0, 1)
	t.launch(send, recv)
	t.until(recv, "Cause", cause, fused.Mismatch)
	t.expectMismatch(recv, send)
	t.settle(1)
	t.gaveUp(recv)
}

func releaseWhileWaiting(t *Team) {
	parts := t.anyCollective()[:2]
	_, recv := t.message(call{elements: 100, channels: 2}, 2, 0)
	parts = append(parts, recv)
	t.launch(parts...)
	t.waitsFor(recv, 2)
	t.settle(3)
	t.gaveUp(parts...)
	for _, p := range parts {
		t.expect(p, "Cause", cause, 0)
	}
}

// releaseAtAnyTime is an Abort that reaches members one by one. What a Serial claims must be right.
func releaseAtAnyTime(t *Team) {
	var last []*part
	for range 3 {
		last = t.anyCollective()
		t.launch(last...)
	}
	for _, rank := range t.random.Perm(len(last)) {
		turns := t.random.IntN(1 << t.random.IntN(11))
		t.run(func() bool { turns--; return turns < 0 })
		t.release(1, last[rank])
	}
	t.settle(0)
	for _, p := range t.parts {
		if t.expect(p, "Runs", runs, t.order(p).runs); p.Serial <= t.load(p, serial) {
			t.check(p)
		}
	}
}

func releasedGate(t *Team) {
	p := t.anyCollective()[0]
	t.launch(p)
	t.launchOn(1, false, gateFor(p))
	t.settle(2)
	t.gaveUp(p)
}

// releaseInAGraph checks that each replay stays until the host has seen it.
func releaseInAGraph(t *Team) {
	p := t.anyCollective()[0]
	t.launchOn(0, true, p)
	t.launchOn(0, true, p)
	t.release(1, p)
	for ended := range uint64(2) {
		t.settle(2 - int(ended))
		t.expect(p, "Waiting", waiting, start.runs+ended+1)
		t.release(start.runs+ended+1, p)
	}
	t.settle(0)
	t.expect(p, "Runs", runs, t.order(p).runs)
	t.untouched(p)
}

func failedAt(t *Team) {
	before, after := t.anyCollective(), t.anyCollective()
	t.m.Store(after[0].FailedAt, after[0].Number)
	t.launch(before...)
	t.finish()
	t.launch(after...)
	t.until(after[0], "Cause", cause, fused.Earlier)
	t.waitsFor(after[1], 0)
	t.settle(2)
	t.gaveUp(after...)
}

// overlap replays a graph beside another launch of its order, while the peer is late. Whichever ends first, the host
// must be able to see that the other is still there.
func overlap(t *Team) {
	parts, bothInGraphs, peerComes := t.anyCollective(), t.seed%2 == 0, t.seed%4 < 2
	p, replay := parts[0], *parts[0]
	t.launchOn(0, bothInGraphs, p)
	t.launchOn(1, true, &replay)
	t.until(p, "Cause", cause, fused.Overlap)
	if t.settle(2); peerComes {
		t.launch(parts[1])
		t.run(never)
	}
	t.release(1, parts...)
	for releases := 0; t.run(never) > 0; releases++ {
		run := t.load(p, runs)
		if t.expect(p, "Waiting", waiting, run+1); releases == 4 {
			t.fatalf("a launch stays after %d releases", releases)
		}
		t.release(run+1, p)
	}
	if !peerComes {
		t.untouched(p)
	}
}
