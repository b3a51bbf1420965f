package smp

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/raw"
)

type fataler interface{ Fatal(args ...any) }

func pair(t fataler, ringSize int) [2]*endpoint { return [2]*endpoint(neighbours(t, 2, ringSize)) }

func neighbours(t fataler, n, ringSize int) []*endpoint {
	ends := make([]*endpoint, n)
	job := conduit.Job{Size: n, Timeout: 10 * time.Second, Settings: func(string) string { return strconv.Itoa(ringSize) }}
	host := conduit.Host{CommonsSize: func(int) int { return 0 }, Offer: func(peer int, key uint64, _ func(int)) (uint64, []byte) {
		return uint64(peer)<<32 | key, []byte("note")
	}}
	_, _ = rand.Read(job.Secret[:])
	for job.Rank = range ends {
		c, err := open(new(job), host)
		if err == nil {
			err = c.Connect(context.Background(), slices.Repeat([][]byte{c.Card()}, n))
		}
		if err != nil {
			t.Fatal(err)
		}
		ends[job.Rank] = c.(*endpoint)
	}
	return ends
}

type inbox [2][][]byte

func (in *inbox) Deliver(_ int, lane conduit.Lane, message []byte) bool {
	in[lane] = append(in[lane], bytes.Clone(message))
	return true
}

func (*inbox) Fail(int, error)         {}
func (*inbox) TimedOut(int, error)     {}
func (*inbox) Transferred(int, uint32) {}
func (*inbox) Yield()                  {}

// Each message is full of words that would pass for records on the next lap, which a reader must never believe.
func TestRingsDeliverOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ringSize := rapid.SampledFrom([]int{1 << 10, 16 << 10, 256 << 10}).Draw(t, "ring")
		ends := pair(t, ringSize)
		defer func() { _, _ = ends[0].Close(), ends[1].Close() }()
		var sent, got inbox
		poll := func() bool { a, b := ends[0].Poll(new(inbox)), ends[1].Poll(&got); return a || b }
		for range rapid.IntRange(1, 300).Draw(t, "messages") {
			lane := conduit.Lane(rapid.IntRange(0, 1).Draw(t, "lane"))
			length := rapid.IntRange(0, rapid.SampledFrom([]int{40, 300, conduit.MaxPayload}).Draw(t, "most")).Draw(t, "length")
			payload, start := make([]uint64, length/8+1), ends[0].senders[1][lane].tail+2*recordWord
			for i := range payload {
				payload[i] = stamp(start+uint64(8*i+ringSize)) | 8
			}
			head := []uint64{uint64(len(sent[lane]))}
			for !ends[0].Send(1, lane, head, raw.Bytes(payload)[:length]) {
				if !poll() {
					t.Fatal("the lane is full, yet nothing is in it")
				}
			}
			sent[lane] = append(sent[lane], append(bytes.Clone(raw.Bytes(head)), raw.Bytes(payload)[:length]...))
			if rapid.Bool().Draw(t, "poll") {
				poll()
			}
		}
		for poll() {
		}
		for lane := range sent {
			if len(got[lane]) != len(sent[lane]) {
				t.Fatalf("lane %d delivered %d of %d", lane, len(got[lane]), len(sent[lane]))
			}
			for i := range sent[lane] {
				if !bytes.Equal(got[lane][i], sent[lane][i]) {
					t.Fatalf("message %d on lane %d changed", i, lane)
				}
			}
		}
	})
}

func TestRequestsWaitForRoomToReply(t *testing.T) {
	ends := pair(t, 1<<10)
	defer func() { _, _ = ends[0].Close(), ends[1].Close() }()
	ends[1].Send(0, conduit.Reply, []uint64{1}, make([]byte, 4096))
	ends[0].Send(1, conduit.Request, []uint64{2}, nil)
	var got inbox
	if ends[1].Poll(&got); ends[1].CanReply(0) || len(got[conduit.Request]) != 0 {
		t.Fatal("a request was delivered while its reply lane was full")
	}
	for ends[0].Poll(new(inbox)) || ends[1].Poll(&got) {
	}
	if len(got[conduit.Request]) != 1 {
		t.Fatal("the request was not delivered once there was room")
	}
}

func TestFetchNeedsTheSecretAndALivePeer(t *testing.T) {
	ends := pair(t, 0)
	defer func() { _ = ends[1].Close() }()
	if info, note, fd, err := ends[1].Fetch(0, 7); info != 1<<32|7 || string(note) != "note" || fd != -1 || err != nil {
		t.Fatalf("Fetch = %#x, %d, %v", info, fd, err)
	}
	stranger := new(*ends[1].job)
	stranger.Secret[0]++
	var dead *errs.PeerError
	if _, _, _, err := fetch(stranger, 0, 7, nil); !errors.As(err, &dead) {
		t.Errorf("Fetch with another secret: %v", err)
	}
	if err := ends[0].Close(); err != nil {
		t.Fatal(err)
	}
	if _, _, _, err := ends[1].Fetch(0, 7); !errors.As(err, &dead) || dead.Rank != 0 {
		t.Errorf("Fetch from a closed peer: %v", err)
	}
}
