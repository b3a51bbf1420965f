package ofi

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/conduittest"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testguest"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

func TestConformance(t *testing.T) {
	if onEachLibrary(t) != "" {
		conduittest.Run(t, "ofi")
	}
}

func TestEndpoint(t *testing.T) {
	if onEachLibrary(t) == "" {
		return
	}
	for name, test := range map[string]func(*rig){
		"a drop spares other transfers":      dropSparesOtherTransfers,
		"a drop stops a read":                dropStopsARead,
		"a drop stops a peer with a key":     dropStopsAPeerWithAKey,
		"a reply follows a revoked window":   replyFollowsRevokedWindow,
		"a failed transfer is reported":      failedTransferIsReported,
		"a stranger is ignored":              strangerIsIgnored,
		"a number out of turn is reported":   numberOutOfTurnIsReported,
		"numbers wrap":                       numbersWrap,
		"a registration waits for transfers": registrationWaitsForTransfers,
		"messages pass a slow registration":  messagesPassSlowRegistration,
		"messages pass a slow epoch":         messagesPassSlowEpoch,
		"receives outlast dropped peers":     receivesOutlastDroppedPeers,
		"device memory":                      deviceMemory,
		"sleep uses no CPU":                  sleepUsesNoCPU,
	} {
		t.Run(name, func(t *testing.T) { test(newRig(t, 3)) })
	}
}

const block = 32 << 10

func filled(value int) []byte { return bytes.Repeat([]byte{byte(value)}, block) }

func dropSparesOtherTransfers(j *rig) {
	const blocks = 48
	a, b, c := j.ranks[0], j.ranks[1], j.ranks[2]
	onA, toA := j.segment(a, blocks*block)
	onB, toB := j.segment(b, blocks*block)
	j.complete(c, 1, conduit.Transfer{Window: toB, Host: filled(0)})
	j.complete(a, 1, conduit.Transfer{Window: toB, Host: filled(0)})
	j.complete(b, 0, conduit.Transfer{Window: toA, Host: filled(0)})
	var want []byte
	var tokens []uint32
	for i := range blocks {
		want, tokens = append(want, filled(i+1)...), append(tokens, uint32(i+1))
	}
	copy(onA, want)
	read := make([]byte, len(want))
	for i, token := range tokens {
		if i == blocks/2 {
			a.Poll(a)
			b.Drop(2)
		}
		j.start(a, 1, conduit.Transfer{Window: toB, Offset: int64(i * block), Host: filled(i + 1), Write: true}, token)
		j.start(b, 0, conduit.Transfer{Window: toA, Offset: int64(i * block), Host: read[i*block:][:block]}, token)
	}
	a.Send(1, conduit.Request, []uint64{1}, nil)
	j.until("the request behind the writes", func() bool { return len(b.got) > 0 })
	if !bytes.Equal(onB, want) {
		j.Error("the request has overtaken a write")
	}
	j.until("the reads", func() bool { return len(b.tokens) >= blocks })
	j.settle()
	if !bytes.Equal(read, want) || !slices.Equal(a.tokens, tokens) || !slices.Equal(b.tokens, tokens) || a.failures != nil || b.failures != nil {
		j.Errorf("wrong data, or the tokens %v and %v, or the failures %v and %v", a.tokens, b.tokens, a.failures, b.failures)
	}
	if a.rma.epoch != 1 || b.rma.epoch != 1 {
		j.Errorf("the epochs are %d and %d, want 1", a.rma.epoch, b.rma.epoch)
	}
}

func dropStopsARead(j *rig) {
	a, b := j.ranks[0], j.ranks[1]
	here, _ := j.segment(a, block)
	there, window := j.segment(b, block)
	j.complete(a, 1, conduit.Transfer{Window: window, Host: here})
	copy(there, filled(1))
	b.stopped = true
	j.start(a, 1, conduit.Transfer{Window: window, Host: here}, 2)
	j.settle()
	a.Drop(1)
	b.stopped = false
	if j.settle(); !bytes.Equal(here, filled(0)) || a.tokens != nil {
		j.Errorf("a read has gone on after Drop, with the tokens %v", a.tokens)
	}
}

func dropStopsAPeerWithAKey(j *rig) {
	a, b, c := j.ranks[0], j.ranks[1], j.ranks[2]
	memory, window := j.segment(b, 2*block)
	j.complete(a, 1, conduit.Transfer{Window: window, Host: filled(0), Write: true})
	b.Drop(0)
	j.complete(c, 1, conduit.Transfer{Window: window, Offset: block, Host: filled(3), Write: true})
	j.start(a, 1, conduit.Transfer{Window: window, Host: filled(1), Write: true}, 2)
	if j.settle(); !bytes.Equal(memory, append(filled(0), filled(3)...)) {
		j.Error("a dropped peer has written, or another has not")
	}
}

func replyFollowsRevokedWindow(j *rig) {
	a, b := j.ranks[0], j.ranks[1]
	memory, window := j.segment(b, block)
	a.handler = func(int, conduit.Lane) {
		j.start(a, 1, conduit.Transfer{Window: window, Host: filled(1), Write: true}, 1)
		window.Revoked.Store(true)
		a.Send(1, conduit.Reply, []uint64{1}, nil)
	}
	b.handler = func(int, conduit.Lane) {
		if !bytes.Equal(memory, filled(1)) {
			j.Error("the reply has overtaken the write")
		}
	}
	b.Send(0, conduit.Request, []uint64{1}, nil)
	j.until("the reply", func() bool { return len(b.got) > 0 })
}

func failedTransferIsReported(j *rig) {
	a := j.ranks[0]
	_, window := j.segment(j.ranks[1], block)
	j.start(a, 1, conduit.Transfer{Window: window, Offset: 4 * block, Host: filled(1), Write: true}, 1)
	j.until("the failure", func() bool { return a.failures != nil })
	if !strings.Contains(a.failures[0].Error(), "a transfer has failed") || a.tokens != nil {
		j.Errorf("got %v and the tokens %v", a.failures, a.tokens)
	}
	_, window = j.segment(j.ranks[2], block)
	j.complete(a, 2, conduit.Transfer{Window: window, Host: filled(1), Write: true})
}

func strangerIsIgnored(j *rig) {
	a, b, stranger := j.ranks[0], j.ranks[1], j.ranks[2]
	stranger.token++
	stranger.job.Rank = 0
	for range 2 * receives {
		j.until("room", func() bool { return stranger.Send(1, conduit.Request, []uint64{13}, nil) })
	}
	j.settle()
	a.Send(1, conduit.Request, []uint64{7}, nil)
	j.until("the peer's request", func() bool { return len(b.got) > 0 })
	if len(b.got) != 1 || b.got[0][0] != 7 || b.failures != nil {
		j.Errorf("got %v and the failures %v, want only the peer's request", b.got, b.failures)
	}
}

func numberOutOfTurnIsReported(j *rig) {
	a, b := j.ranks[0], j.ranks[1]
	a.peer(1).out[conduit.Request] = outLane{sent: window, handled: window}
	a.Send(1, conduit.Request, []uint64{1}, nil)
	j.until("the failure", func() bool { return b.failures != nil })
	if b.got != nil || !strings.Contains(b.failures[0].Error(), "malformed") {
		j.Errorf("got %v and %v", b.got, b.failures)
	}
}

func numbersWrap(j *rig) {
	const first, count = 1<<16 - 100, 300
	a, b := j.ranks[0], j.ranks[1]
	a.peer(1).out[conduit.Request], b.peer(0).in[conduit.Request] = outLane{sent: first, handled: first}, inLane{handled: first, told: first}
	for i := range uint64(count) {
		j.until("room", func() bool { return a.Send(1, conduit.Request, []uint64{i}, nil) })
	}
	j.until("the requests", func() bool { return len(b.got) == count })
	for i, message := range b.got {
		if got := binary.NativeEndian.Uint64(message); got != uint64(i) {
			j.Fatalf("request %d came in place of %d", got, i)
		}
	}
}

func registrationWaitsForTransfers(j *rig) {
	a, b := j.ranks[0], j.ranks[1]
	there, window := j.segment(b, block)
	here := filled(1)
	registration := must(a.Register(conduit.Memory{Kind: mk.Host, Bytes: block, Host: here}))
	j.start(a, 1, conduit.Transfer{Window: window, Host: here, Write: true}, 1)
	var closed atomic.Bool
	go func() { j.check(registration.Close()); closed.Store(true) }()
	b.stopped = true
	if j.settle(); closed.Load() {
		j.Error("Close has not waited")
	}
	b.stopped = false
	if j.until("Close", closed.Load); !bytes.Equal(there, here) {
		j.Error("the write was lost")
	}
}

func messagesPassSlowRegistration(j *rig) {
	a, b := j.ranks[0], j.ranks[1]
	if inSoftware(a.offer.Provider) {
		return // only the shim can be slow
	}
	there, window := j.segment(b, block)
	j.complete(a, 1, conduit.Transfer{Window: window, Host: filled(0)})
	word := new(atomic.Int32)
	word.Store(-1)
	var registering sync.WaitGroup
	registering.Go(func() {
		j.check(must(a.Register(conduit.Memory{Kind: mk.Host, Bytes: 4, Host: raw.BytesOf(word)})).Close())
	})
	j.until("the registration to begin", func() bool { return word.Load() == -2 })
	j.start(a, 1, conduit.Transfer{Window: window, Host: filled(1), Write: true}, 1)
	b.Send(0, conduit.Request, []uint64{1}, nil)
	j.until("a request", func() bool { return a.got != nil })
	word.Store(0)
	registering.Wait()
	if j.until("the write", func() bool { return a.tokens != nil }); !bytes.Equal(there, filled(1)) {
		j.Error("the write was lost")
	}
}

func messagesPassSlowEpoch(j *rig) {
	a, b, c := j.ranks[0], j.ranks[1], j.ranks[2]
	if inSoftware(a.offer.Provider) {
		return // only the shim can be slow
	}
	word, window := new(atomic.Int32), new(conduit.Window)
	window.Addr, window.Key = must(a.Register(conduit.Memory{Kind: mk.Host, Bytes: 4, Host: raw.BytesOf(word)})).Remote()
	_, toB := j.segment(b, block)
	j.complete(b, 0, conduit.Transfer{Window: window, Host: make([]byte, 4)})
	j.complete(c, 0, conduit.Transfer{Window: window, Host: make([]byte, 4)})
	j.complete(a, 1, conduit.Transfer{Window: toB, Host: filled(0)})
	passes := func(what string, premature func() bool) {
		rescue := time.AfterFunc(20*time.Second, func() { word.Store(0) })
		j.until(what, func() bool { return word.Load() == -2 || word.Load() == 0 })
		a.got = nil
		b.Send(0, conduit.Reply, []uint64{1}, nil) // a request would wait for the transfer
		j.until("a message", func() bool { return a.got != nil })
		if j.settle(); !rescue.Stop() {
			j.Fatalf("messages have waited for %s", what)
		} else if premature() {
			j.Errorf("%s was not waited for", what)
		}
	}
	var dropped atomic.Bool
	word.Store(-3)
	go func() { a.Drop(2); dropped.Store(true) }()
	passes("closing in Drop", dropped.Load)
	word.Store(-1)
	j.until("Drop", dropped.Load)
	read := make([]byte, 4)
	j.start(b, 0, conduit.Transfer{Window: window, Host: read}, 1)
	passes("pinning again", func() bool { return b.tokens != nil })
	word.Store(7)
	if j.until("the read", func() bool { return b.tokens != nil }); binary.NativeEndian.Uint32(read) != 7 {
		j.Errorf("read %v", read)
	}
	word.Store(-3)
	b.tokens = nil
	b.mu.Lock()
	b.enter(b.rma.epoch + 1)
	b.mu.Unlock()
	j.start(b, 0, conduit.Transfer{Window: window, Host: read}, 1)
	passes("closing for a peer's epoch", func() bool { return b.tokens != nil })
	word.Store(8)
	if j.until("the read", func() bool { return b.tokens != nil }); binary.NativeEndian.Uint32(read) != 8 {
		j.Errorf("read %v", read)
	}
}

func receivesOutlastDroppedPeers(j *rig) {
	a := j.ranks[0] // which has heard the others' hellos
	a.Drop(1)
	if j.settle(); a.inbound.taken() != receives+maxSending || len(a.spent) != 0 {
		j.Errorf("%d buffers receive, and %d are not posted; want %d more than at first", a.inbound.taken(), len(a.spent), maxSending)
	}
}

// Where a provider fetches long messages from their sender, those of a stopped one hold receives.
func TestMessagesPassStoppedSenders(t *testing.T) {
	if onEachLibrary(t) == "" {
		return
	}
	const stopped = receives/maxSending + 1
	j := newRig(t, stopped+2)
	a, live := j.ranks[0], j.ranks[stopped+1]
	a.job.Timeout = 4 * time.Second
	idle := time.Now()
	if j.until("nothing", func() bool { return time.Since(idle) > time.Second }); a.inbound.taken() > 2*receives {
		t.Error("an idle rank keeps adding buffers")
	}
	for _, r := range j.ranks[1 : stopped+1] {
		for r.Send(0, conduit.Request, []uint64{1}, make([]byte, 60000)) {
		}
		r.stopped = true
	}
	j.settle()
	heard := false
	a.handler = func(peer int, _ conduit.Lane) { heard = heard || peer == live.job.Rank }
	j.until("room", func() bool { return live.Send(0, conduit.Request, []uint64{7}, nil) })
	if j.until("the live rank's request", func() bool { return heard }); a.failures != nil {
		t.Error(a.failures)
	}
}

func TestPeerIsSmall(t *testing.T) {
	if size := len(raw.BytesOf(new(peer))); size > 512 {
		t.Errorf("a peer takes %d bytes", size)
	}
}

// TestConformanceOverVerbs has a real provider that needs local regions, chooses keys and takes addresses.
func TestConformanceOverVerbs(t *testing.T) {
	if testguest.Enter(t) {
		t.Setenv("GEX_OFI_PROVIDER", "verbs")
		conduittest.Run(t, "ofi")
	}
}

// onDevice describes the memory of a kind as the runtime would.
func onDevice(t *testing.T, spec string, memory []byte) conduit.Memory {
	kind := must(mk.Open(spec))
	t.Cleanup(func() { _ = kind.Close() })
	return conduit.Memory{Kind: kind, Bytes: len(memory), Expose: func() (mk.Exposure, error) {
		return mk.Exposure{Addr: uintptr(raw.Data(memory))}, nil
	}}
}

func deviceMemory(j *rig) {
	a, device := j.ranks[0], append(filled(1), filled(2)...)
	registration, err := a.Register(onDevice(j.T, "emu:0", device))
	if shim := !inSoftware(a.offer.Provider); !shim && !a.offer.DeviceMemory {
		if err == nil || !strings.Contains(err.Error(), "FI_HMEM") {
			j.Errorf("without FI_HMEM, Register gave %v", err)
		}
		return
	} else if err != nil {
		j.Fatal(err)
	}
	there, window := j.segment(j.ranks[1], block)
	j.complete(a, 1, conduit.Transfer{Window: window, Device: registration, At: block, Bytes: block, Write: true})
	j.complete(a, 1, conduit.Transfer{Window: window, Device: registration, Bytes: block})
	if j.check(registration.Close()); !bytes.Equal(there, filled(2)) || !bytes.Equal(device, append(filled(2), filled(2)...)) {
		j.Error("the transfers moved other data")
	}
}

func TestDevicesAreNamedToTheProvider(t *testing.T) {
	c := &endpoint{offer: &libfabric.Offer{DeviceMemory: true}}
	for class, owner := range map[string]int{"cuda": libfabric.CUDA, "hip": libfabric.ROCm} {
		doubles.UseDevice(t, class, 1)
		if m, err := c.expose(onDevice(t, class+":1", filled(0))); err != nil || m.Owner != owner || m.Device != 1 || m.Address == 0 {
			t.Errorf("%s:1 gave %+v, %v", class, m, err)
		}
	}
}

func sleepUsesNoCPU(j *rig) {
	a := j.ranks[0]
	_, window := j.segment(j.ranks[1], block)
	j.complete(a, 1, conduit.Transfer{Window: window, Host: filled(1), Write: true}) // so that both ports are watched
	j.settle()
	var stop atomic.Bool
	var server sync.WaitGroup
	server.Go(func() {
		for !stop.Load() {
			if a.Arm(); !a.Poll(a) && !stop.Load() {
				a.Sleep()
			}
			a.Disarm()
		}
	})
	used := func() time.Duration {
		var usage syscall.Rusage
		j.check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	time.Sleep(100 * time.Millisecond)
	before := used()
	time.Sleep(500 * time.Millisecond)
	if spent := used() - before; spent > 50*time.Millisecond {
		j.Errorf("half a second of sleep took %v of CPU", spent)
	}
	stop.Store(true)
	a.Wake()
	server.Wait()
}
