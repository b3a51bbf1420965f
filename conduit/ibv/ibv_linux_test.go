package ibv

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testguest"
	"github.com/gogex/gogex/mk"
)

func TestOnAdapter(t *testing.T) {
	var guest *testguest.Guest
	var shim []string
	if !testguest.Inside() && !testguest.Hardware() {
		guest, shim = testguest.New(t), doubles.Environ(t, "verbs")
	}
	part := func(name string, as testguest.Options, test func(*testing.T)) {
		if guest != nil {
			test = func(t *testing.T) { guest.Rerun(t, as, testguest.PatternFor(t.Name())) }
		}
		t.Run(name, test)
	}
	part("user", testguest.Options{User: true}, onAnyAdapter)
	if !testguest.Hardware() {
		part("carrier", testguest.Options{}, portEventsAreRead)
		part("interface", testguest.Options{}, interfaceFlapLosesNothing)
		part("flushed", testguest.Options{Env: append(shim, "SHIM_ONLY_FLUSH=1")}, func(t *testing.T) {
			interfaceFlapLosesNothing(t)
			t.Run("a bad request", requestThatAlwaysFailsIsReported)
			t.Run("a bad mailbox", mailboxThatAlwaysBreaksIsReported)
		})
		part("shim", testguest.Options{Env: append(shim, "SHIM_OLD_KERNEL=1")}, behindTheShim)
	}
}

func setLink(t *testing.T, words ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), "ip", append([]string{"link", "set", "d0"}, words...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if os.Getenv("SHIM_ONLY_FLUSH") != "" { // the shim hides the kernel's events
		dl.Global("shim_event").Call(map[string]uintptr{"down": verbs.PortDown, "up": verbs.PortUp}[words[0]])
	}
}

func requestThatAlwaysFailsIsReported(t *testing.T) {
	ends := connect(t, 2, time.Hour)
	a := ends[0]
	_, window := share(t, ends[1], 4096)
	near, _ := share(t, a, 4096)
	a.registry.locate(near).region.LocalKey++
	if transfer(t, ends, window, 0, near, true); a.failures[1] == nil || a.peer(1).epoch != 1 {
		t.Errorf("got %v after %d renewals, want an error after one", a.failures, a.peer(1).epoch)
	}
}

func mailboxThatAlwaysBreaksIsReported(t *testing.T) {
	ends := connect(t, 2, time.Hour)
	a, breaks := ends[0], 0
	send(t, ends, a, 1, noise(8))
	settle(t, ends)
	until(t, ends, "the failure", func() bool {
		if !a.greeter.broken && a.failures[1] == nil {
			if breaks++; a.greeter.datagrams.Break() != nil {
				t.Fatal("the queue does not break")
			}
			until(t, ends, "a flush", func() bool { return a.greeter.broken || a.failures[1] != nil })
		}
		return a.failures[1] != nil
	})
	if breaks <= maxRestarts || !strings.Contains(a.failures[1].Error(), "own adapter") {
		t.Errorf("got %v after %d breaks, want an error after more than %d", a.failures, breaks, maxRestarts)
	}
}

// Soft-RoCE has no route while its interface is down, and so fails requests and hellos instead of losing them.
func interfaceFlapLosesNothing(t *testing.T) {
	for _, when := range []string{"first contact", "connected", "before the event", "behind a lost packet"} {
		t.Run(when, func(t *testing.T) {
			ends := connect(t, 2, time.Minute)
			a, b := ends[0], ends[1]
			far, window := share(t, b, 1000)
			data, sent := noise(len(far)), [][]byte{noise(1000), noise(8)}
			if when != "first contact" {
				transfer(t, ends, window, 0, noise(8), true)
			}
			if when == "behind a lost packet" {
				if err := b.peer(0).queue.Break(); err != nil {
					t.Fatal(err)
				}
				send(t, ends, a, 1, sent[0])
			}
			setLink(t, "down")
			defer setLink(t, "up")
			if when == "before the event" {
				for found := true; found; {
					_, found = a.port.device.Event()
				}
			}
			went := a.Send(1, conduit.Request, nil, sent[1])
			if when != "behind a lost packet" {
				sent = sent[1:]
			}
			if hellos := a.greeter.sent; when == "connected" {
				until(t, ends, "two hellos to fail", func() bool { return a.greeter.sent >= hellos+2 || len(a.failures) > 0 })
			}
			settle(t, ends)
			setLink(t, "up")
			until(t, ends, "the messages", func() bool {
				went = went || a.Send(1, conduit.Request, nil, sent[0])
				return b.delivered >= len(sent) || len(a.failures)+len(b.failures) > 0
			})
			if len(a.failures)+len(b.failures) > 0 {
				t.Fatal(a.failures, b.failures)
			}
			transfer(t, ends, window, 0, data, true)
			if settle(t, ends); !bytes.Equal(far, data) || !slices.EqualFunc(b.got[conduit.Request], sent, bytes.Equal) {
				t.Errorf("wrong data, with %d of %d messages: %v", b.delivered, len(sent), a.failures)
			}
		})
	}
}

func portEventsAreRead(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	for _, carrier := range []string{"off", "on"} {
		setLink(t, "carrier", carrier)
		until(t, ends, "news that the carrier is "+carrier, func() bool { return (ends[0].health.downSince.Load() == 0) == (carrier == "on") })
	}
}

func onAnyAdapter(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"messages": messagesOfEverySize, "credits": refusedRequestsStopOnlyRequests, "stopped": stoppedPeerStopsNoOther,
		"chunks": transfersAreCutAtTheLimit, "allocation": nothingIsAllocated, "bad key": failedCompletionFailsThePeer,
		"fence": droppedPeerCannotWrite, "stranger": helloNeedsTheSecret, "sleep": arrivalEndsSleep, "devices": refusedDevices,
		"wrap": countsWrap, "flush at the wrap": flushWraps, "renewal": brokenConnectionIsRenewed,
	} {
		t.Run(name, test)
	}
}

func messagesOfEverySize(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	var sent [][]byte
	for _, size := range []int{8, 9, 216, 217, piece, fragment, fragment + 1, 2 * fragment, conduit.MaxMessage} {
		sent = append(sent, noise(size), noise(size), noise(8))
	}
	for i, e := range ends { // both make the first contact
		if e.echoing = true; e.Send(1-i, conduit.Request, nil, sent[0]) {
			t.Fatal("a message went before there was a connection")
		}
	}
	for _, message := range sent {
		send(t, ends, ends[0], 1, message)
		send(t, ends, ends[1], 0, message)
	}
	until(t, ends, "the echoes", func() bool { return ends[0].delivered+ends[1].delivered == 4*len(sent) })
	for _, e := range ends {
		for lane, got := range e.got {
			if !slices.EqualFunc(got, sent, bytes.Equal) {
				t.Errorf("rank %d got other messages on lane %d", e.config.Rank, lane)
			}
		}
	}
}

func refusedRequestsStopOnlyRequests(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	a, b := ends[0], ends[1]
	a.echoing, b.refusing = true, true
	var sent [][]byte
	for range credits {
		sent = append(sent, noise(8))
		send(t, ends, a, 1, sent[len(sent)-1])
	}
	if settle(t, ends); a.Send(1, conduit.Request, nil, noise(8)) {
		t.Fatal("a request went without a credit")
	}
	for range 3 * credits {
		send(t, ends, b, 0, noise(8))
	}
	until(t, ends, "the replies", func() bool { return len(b.got[conduit.Reply]) == 3*credits })
	b.refusing, sent = false, append(sent, noise(8))
	send(t, ends, a, 1, sent[credits])
	until(t, ends, "the requests", func() bool { return len(b.got[conduit.Request]) == len(sent) })
	if !slices.EqualFunc(b.got[conduit.Request], sent, bytes.Equal) {
		t.Error("the requests that were deferred came out differently")
	}
}

func stoppedPeerStopsNoOther(t *testing.T) {
	ends := connect(t, 3, time.Minute)
	a, running := ends[0], []*end{ends[0], ends[2]}
	send(t, ends, a, 1, noise(8))
	for range 2 * a.arena.receives { // replies need no credit, so they use up rank 1's buffers, and then wait in rank 0's
		a.Send(1, conduit.Reply, nil, make([]byte, 1024))
		a.Poll(a)
	}
	if settle(t, running); a.CanReply(1) && len(a.peer(1).backlog) == 0 {
		t.Fatal("rank 1 has taken everything")
	}
	for range 8 {
		send(t, running, a, 2, noise(conduit.MaxMessage))
	}
	until(t, running, "rank 2's messages", func() bool { return ends[2].delivered == 8 })
	until(t, ends, "rank 1's messages", func() bool { return ends[1].delivered == 1+2*a.arena.receives })
}

func transfersAreCutAtTheLimit(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	const limit, size = 20000, 9*20000 + 5
	ends[0].chunk = limit
	far, window := share(t, ends[1], size+3)
	near, _ := share(t, ends[0], size)
	for name, c := range map[string]struct {
		local    []byte
		requests uint32
	}{"segment": {near, 10}, "slice": {make([]byte, size), size/piece + 1}, "word": {make([]byte, 8), 1}} {
		for _, write := range []bool{true, false} {
			copy(far, noise(len(far)))
			copy(c.local, noise(size))
			want, before := bytes.Clone(far), ends[0].peer(1).posted
			if write {
				copy(want[2:], c.local)
			}
			transfer(t, ends, window, 2, c.local, write)
			if !bytes.Equal(far, want) || !bytes.Equal(c.local, want[2:][:len(c.local)]) {
				t.Errorf("%s, write %v: wrong data", name, write)
			}
			if got := ends[0].peer(1).posted - before; got != c.requests {
				t.Errorf("%s, write %v: %d requests, want %d", name, write, got, c.requests)
			}
		}
	}
	window.Revoked.Store(true)
	if _, err := ends[0].Transfer(1, conduit.Transfer{Window: window, Bytes: 8, Host: near[:8]}, 1); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("through a revoked window: got %v", err)
	}
}

func nothingIsAllocated(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	a, b := ends[0], ends[1]
	a.discard, b.discard, b.echoing = true, true, true
	_, window := share(t, b, piece)
	data := noise(piece)
	poll := func() { a.Poll(a); b.Poll(b) }
	allocations := testing.AllocsPerRun(100, func() {
		for _, size := range [...]int{8, piece} {
			want := a.delivered + 1
			for !a.Send(1, conduit.Request, nil, data[:size]) {
				poll()
			}
			a.done = a.done[:0]
			for _, write := range [...]bool{true, false} {
				_, _ = a.Transfer(1, conduit.Transfer{Window: window, Bytes: size, Write: write, Host: data[:size]}, 1)
			}
			for a.delivered < want || len(a.done) < 2 {
				poll()
			}
		}
	})
	if allocations != 0 && !race.Enabled { // under which a sync.Pool drops things
		t.Errorf("%v allocations", allocations)
	}
}

func failedCompletionFailsThePeer(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	_, window := share(t, ends[1], 4096)
	near, _ := share(t, ends[0], 4096)
	window.Key ^= 0x5555
	transfer(t, ends, window, 0, near, true)
	if err := ends[0].failures[1]; err == nil || !strings.Contains(err.Error(), "remote access error") {
		t.Errorf("got %v", err)
	}
	if users := ends[0].registry.locate(near).users.Load(); users != 0 {
		t.Errorf("%d requests still hold the memory", users)
	}
}

func droppedPeerCannotWrite(t *testing.T) {
	ends := connect(t, 2, 2*time.Second)
	far, window := share(t, ends[1], 8)
	transfer(t, ends, window, 0, []byte("accepted"), true)
	ends[1].Drop(0)
	transfer(t, ends, window, 0, []byte("too late"), true)
	if err := ends[0].failures[1]; string(far) != "accepted" || err == nil || !strings.Contains(err.Error(), "does not answer") {
		t.Errorf("the memory has %q, and the writer %v", far, err)
	}
}

func helloNeedsTheSecret(t *testing.T) {
	ends := connect(t, 2, 300*time.Millisecond)
	ends[0].greeter.key = noise(32)
	until(t, ends, "a failure", func() bool {
		return ends[0].Send(1, conduit.Request, nil, noise(8)) || ends[0].failures[1] != nil
	})
	if err := ends[0].failures[1]; err == nil || !strings.Contains(err.Error(), "GEX_PEER_TIMEOUT") || ends[1].peers[0].Load() != nil {
		t.Errorf("the sender has %v, and the receiver %v", err, ends[1].peers[0].Load())
	}
}

func arrivalEndsSleep(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	b := ends[1]
	send(t, ends, ends[0], 1, noise(8))
	settle(t, ends)
	for name, wake := range map[string]func(){"Wake": b.Wake, "a message": func() { send(t, ends[:1], ends[0], 1, noise(8)) }} {
		b.Arm()
		b.Poll(b)
		woken := make(chan struct{})
		go func() { sleep(b.rail); close(woken) }()
		select {
		case <-woken:
			t.Fatalf("it woke before %s", name)
		case <-time.After(100 * time.Millisecond):
		}
		wake()
		<-woken
		b.Disarm()
		settle(t, ends)
	}
}

// exposure is what the class "exposed" gives.
var exposure mk.Exposure

func init() {
	create := func(mk.SegmentCreateArgs) (mk.Memory, error) { return mk.Memory{Addr: 4096}, nil }
	mk.Register(&mk.Class{Name: "hidden", SegmentCreate: create})
	mk.Register(&mk.Class{
		Name: "exposed", SegmentCreate: create, Expose: func(mk.Device, mk.Span) (mk.Exposure, error) { return exposure, nil },
	})
}

func refusedDevices(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	register := func(class string) (conduit.Registration, error) {
		kind, err := mk.Open(class)
		if err != nil {
			t.Fatal(err)
		}
		memory, _ := memkind.NewSegment(kind, 8)
		defer func() { _, _ = memory.Destroy(), kind.Close() }()
		return ends[1].Register(rma.ConduitMemory(memory))
	}
	notDMABuf := func() *os.File {
		file, _ := os.Open(os.DevNull)
		return file
	}
	before := pinned.Load()
	if _, err := register("hidden"); err == nil || !strings.Contains(err.Error(), "class hidden cannot") {
		t.Errorf("a class without the hook: %v", err)
	}
	for want, x := range map[string]mk.Exposure{"ibv_reg_dmabuf_mr": {DMABuf: notDMABuf()}, "peer-memory": {Addr: 4096}, "neither": {}} {
		exposure = x
		if _, err := register("exposed"); err == nil || !strings.Contains(err.Error(), want) || pinned.Load() != before {
			t.Errorf("got %v, want %q; %d more bytes are pinned", err, want, pinned.Load()-before)
		}
	}
	memory := raw.Aligned(8)
	exposure = mk.Exposure{DMABuf: notDMABuf(), Addr: uintptr(raw.Data(memory))}
	r, err := register("exposed")
	if err != nil || exposure.DMABuf.Close() == nil {
		t.Fatalf("falling back to the address: %v, or the descriptor is still open", err)
	}
	defer func() { _ = r.Close() }()
	window := &conduit.Window{Device: true}
	window.Addr, window.Key = r.Remote()
	if transfer(t, ends, window, 0, []byte("a device"), true); string(memory) != "a device" || ends[0].peer(1).posted != 2 {
		t.Errorf("got %q in %d requests, want a write and a read", memory, ends[0].peer(1).posted)
	}
}

// A queue that has gone answers nothing, so this is the adapter's own report of retries that ran out.
func brokenConnectionIsRenewed(t *testing.T) {
	ends := connect(t, 2, 8*time.Second)
	a, b := ends[0], ends[1]
	far, window := share(t, b, 1000)
	transfer(t, ends, window, 0, noise(8), true)
	if err := b.peer(0).queue.Break(); err != nil {
		t.Fatal(err)
	}
	message, data := noise(100), noise(len(far))
	send(t, ends, a, 1, message)
	transfer(t, ends, window, 0, data, true)
	until(t, ends, "the message", func() bool { return b.delivered > 0 || a.failures[1] != nil })
	if !bytes.Equal(far, data) || b.delivered != 1 || !bytes.Equal(b.got[conduit.Request][0], message) || a.peer(1).epoch != 1 {
		t.Errorf("wrong data after %d messages, in epoch %d: %v", b.delivered, a.peer(1).epoch, a.failures[1])
	}
}

func TestOrderOfPorts(t *testing.T) {
	roce := func(addr string, v2 bool) port {
		return port{Port: verbs.Port{Ethernet: true}, gid: verbs.GID{Addr: netip.MustParseAddr(addr), RoCEv2: v2}}
	}
	ports := []port{
		{gid: verbs.GID{Addr: netip.MustParseAddr("fe80::1")}},
		roce("::ffff:10.0.0.1", true), roce("2001:db8::1", true), roce("fe80::1", true), roce("::ffff:10.0.0.1", false),
	}
	for i, p := range ports[1:] {
		if ports[i].preference() >= p.preference() {
			t.Errorf("%s does not come before %s", ports[i].protocol(), p.protocol())
		}
	}
}
