package ibv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// The shim is internal/testing/doubles/testdata/verbs.cc. These are its counts.
const relaxedRegions, unacknowledged, retriesExceeded = 1, 2, 3

func count(which uintptr) int { return int(dl.Global("shim_count").Call(which)) }
func linkUp()                 { dl.Global("shim_link").Call(1) }
func linkDown()               { dl.Global("shim_link").Call(0) }

func behindTheShim(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"flaps": flapsLoseAndRepeatNothing, "down for good": portThatStaysDownIsNamed, "down at first": firstContactWaitsForThePort,
		"fatal": fatalEventIsNamed, "fork": forkLeavesRegisteredMemory, "relaxed": onlyBuffersAreRelaxed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(linkUp)
			test(t)
		})
	}
}

func flapsLoseAndRepeatNothing(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	a, b := ends[0], ends[1]
	far, window := share(t, b, 3*piece)
	near, _ := share(t, a, len(far))
	b.echoing = true
	transfer(t, ends, window, 0, noise(8), true)
	var sent [][]byte
	for flap := range 12 { // the time that these are taken to last adds up to more than the timeout
		write, local := flap%2 == 0, [][]byte{near, make([]byte, len(far)), make([]byte, 8)}[flap%3]
		copy(local, noise(len(local)))
		before := count(retriesExceeded)
		a.done = a.done[:0]
		linkDown()
		if n, err := a.Transfer(1, conduit.Transfer{Window: window, Bytes: len(local), Write: write, Host: local}, 7); n != len(local) {
			t.Fatalf("%d bytes began: %v", n, err)
		}
		for _, size := range []int{8, conduit.MaxMessage, 200, 1000}[:flap%5] {
			if message := noise(size); a.Send(1, conduit.Request, nil, message) {
				sent = append(sent, message)
			}
		}
		if flap%4 >= 2 { // so that all of it arrives, and only the acknowledgements are lost
			settle(t, ends[1:])
		}
		until(t, ends, "the retries to run out", func() bool { return count(retriesExceeded) > before })
		if flap == 0 {
			settle(t, ends)
		}
		// What a message has announced is the target's to change, so that write must not be made again.
		announced := write && flap%5 > 0 && b.delivered > len(sent)-flap%5
		if announced {
			if !bytes.Equal(far[:len(local)], local) {
				t.Fatalf("flap %d: a message has overtaken a write", flap)
			}
			local = noise(len(local))
			copy(far, local)
		}
		linkUp()
		until(t, ends, "the rest", func() bool { return len(a.done) > 0 && a.delivered >= len(sent) && b.peer(0).open })
		if !bytes.Equal(far[:len(local)], local) || !slices.Equal(a.done, []uint32{7}) {
			t.Fatalf("flap %d: wrong data, or the tokens %v", flap, a.done)
		}
	}
	settle(t, ends)
	if !slices.EqualFunc(b.got[conduit.Request], sent, bytes.Equal) || !slices.EqualFunc(a.got[conduit.Reply], sent, bytes.Equal) {
		t.Errorf("%d messages were sent, %d arrived and %d came back, or they differ", len(sent), b.delivered, a.delivered)
	}
	for _, e := range ends {
		if len(e.failures) > 0 || len(e.buffers.free) != e.arena.sends || e.signaled.Load() != 0 {
			t.Errorf("%d of %d buffers are free, and %d completions are due: %v", len(e.buffers.free), e.arena.sends, e.signaled.Load(), e.failures)
		}
	}
}

func portThatStaysDownIsNamed(t *testing.T) {
	const timeout = 2 * time.Second
	ends := connect(t, 2, timeout)
	_, window := share(t, ends[1], 4096)
	near, _ := share(t, ends[0], 4096)
	transfer(t, ends, window, 0, near, true)
	start := time.Now()
	linkDown()
	transfer(t, ends, window, 0, near, true)
	if err := ends[0].failures[1]; err == nil || !strings.Contains(err.Error(), "own port, rxe0 port 1") || time.Since(start) < timeout/3 {
		t.Errorf("after %v: %v", time.Since(start), err)
	}
	if users := ends[0].registry.locate(near).users.Load(); users != 0 {
		t.Errorf("%d requests still hold the memory", users)
	}
}

func firstContactWaitsForThePort(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	linkDown()
	ends[0].Send(1, conduit.Request, nil, noise(8))
	if settle(t, ends); ends[0].peer(1).open {
		t.Fatal("a hello crossed a link that is down")
	}
	linkUp()
	send(t, ends, ends[0], 1, noise(8))
	until(t, ends, "the message", func() bool { return ends[1].delivered == 1 })
}

func fatalEventIsNamed(t *testing.T) {
	ends := connect(t, 3, time.Minute)
	a := ends[0]
	send(t, ends, a, 1, noise(8))
	settle(t, ends)
	before := count(unacknowledged)
	a.Arm()
	a.Poll(a)
	dl.Global("shim_event").Call(verbs.DeviceFatal)
	sleep(a.rail) // which only the event ends
	a.Disarm()
	until(t, ends, "a peer that comes later to fail", func() bool { return a.Send(2, conduit.Request, nil, noise(8)) || a.failures[2] != nil })
	for peer := 1; peer <= 2; peer++ {
		if err := a.failures[peer]; err == nil || !strings.Contains(err.Error(), "local catastrophic error") {
			t.Errorf("rank %d: got %v", peer, err)
		}
	}
	until(t, ends, "ranks that never sleep to acknowledge it", func() bool { return count(unacknowledged) == before })
}

// hidden reports whether the child of a fork lacks a byte.
func hidden(t *testing.T, b []byte) bool {
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	var from, to uintptr
	for line := range strings.Lines(string(maps)) {
		if addr := uintptr(raw.Data(b)); strings.HasPrefix(line, "VmFlags:") && from <= addr && addr < to {
			return strings.Contains(line, " dc")
		} else if strings.Contains(line, "-") {
			_, _ = fmt.Sscanf(line, "%x-%x", &from, &to)
		}
	}
	return false
}

func forkLeavesRegisteredMemory(t *testing.T) {
	ends := connect(t, 2, time.Minute)
	b := ends[1]
	wrap := func(memory []byte) error {
		segment, err := memkind.WrapSegment(mk.Of(memory))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = segment.Destroy() })
		r, err := b.Register(rma.ConduitMemory(segment))
		if err == nil {
			t.Cleanup(func() { _ = r.Close() })
		}
		return err
	}
	far, _ := share(t, b, 100)
	page := unix.Getpagesize()
	heap := make([]byte, 16*page)
	heap = heap[-uintptr(raw.Data(heap))%uintptr(page):][:2*page]
	if err := wrap(heap); err != nil || !hidden(t, heap) || !hidden(t, far) || !hidden(t, b.arena.memory) {
		t.Errorf("registered memory is not hidden from a child: %v", err)
	}
	small := make([]byte, 16)
	if err := wrap(small); err == nil || !strings.Contains(err.Error(), "wrap whole pages") || hidden(t, small) {
		t.Errorf("a part of a page of Go's heap: %v", err)
	}
	child := exec.CommandContext(t.Context(), "true")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER} // for which Go really forks
	if err := child.Run(); err != nil {
		t.Error(err)
	}
}

// The shim ends the process if a segment is.
func onlyBuffersAreRelaxed(t *testing.T) {
	before := count(relaxedRegions)
	ends := connect(t, 2, time.Minute)
	if share(t, ends[0], 8); count(relaxedRegions)-before != len(ends) {
		t.Errorf("%d regions have relaxed ordering, want each rank's buffers", count(relaxedRegions)-before)
	}
}
