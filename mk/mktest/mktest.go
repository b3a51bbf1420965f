// Package mktest checks that a class of devices keeps the promises of [mk.Class]. A class's own tests call [Run]:
//
//	func TestConformance(t *testing.T) { mktest.Run(t, "mydevice:0") }
package mktest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gogex/gogex/mk"
)

// workers is how many goroutines run the checks at once.
const workers = 8

// A step is one check.
type step struct {
	name string
	run  func(*check)
	// workers is how many of them run this step. Opening a device is slow. A step that holds a stream runs alone,
	// as that may stop others on its hardware queue, and all calls once another step frees memory.
	workers int
}

var steps = []step{
	{"segments", (*check).segments, workers},
	{"exports", (*check).exports, workers},
	{"exposures", (*check).exposures, workers},
	{"allocation", (*check).allocation, workers},
	{"pinned_memory", (*check).pinnedMemory, workers},
	{"blocking_copies", func(c *check) { c.copies(nil) }, workers},
	{"copies_land", (*check).copiesLand, workers},
	{"stream_copies", func(c *check) { c.copies(c.stream(c.kind)) }, workers},
	{"overlap", (*check).overlap, workers},
	{"stream_order", (*check).streamOrder, workers},
	{"shared_stream", (*check).sharedStream, workers},
	{"events", (*check).events, 0},
	{"stream_waits", (*check).streamWaits, 0},
	{"held_stream", (*check).heldStream, 0},
	{"guarded_copies", (*check).guardedCopies, 0},
	{"pieces", (*check).pieces, workers},
	{"fills", (*check).fills, 2},
	{"stream_allocation", (*check).streamAllocation, workers},
	{"reductions", (*check).reductions, workers},
	{"reductions_across_kinds", (*check).reductionsAcrossKinds, workers},
	{"kernels", (*check).kernels, 2},
	{"bad_kernels", (*check).badKernels, 0},
	{"mem_info", (*check).memInfo, workers},
	{"bad_input", (*check).badInput, workers},
	{"closing", (*check).closing, 2},
}

// An Option changes what [Run] checks. There are none at present.
type Option func(*options)

type options struct{}

// Run checks the device that spec names, as for [mk.Open], in subtests of t. Any class can pass: one with only
// SegmentCreate, SegmentDestroy and Copy, and "host" too.
//
// It checks segments, allocation, copies, streams, events, holds, guarded copies, pieces, fills, reductions, a kernel of its own and
// bad input, first one at a time and then from many goroutines at once, and last that all that the hooks made was given back.
// Copies between kinds use the class's next device if it has several. A Reduce hook may decline some reductions, which is
// logged, but not all.
// Import and Unimport are not checked, since they need a second process, nor WrapMemory and StreamCapturing, which need
// the program's own objects. What Expose gives is compared with the segment only where the host can read it, since the
// rest needs an adapter.
//
// Run needs about 64 MiB on each device. To count the calls of hooks it registers classes whose names start with
// "mktest_", and these stay registered.
func Run(t *testing.T, spec string, _ ...Option) {
	t.Helper()
	s := newSuite(t, spec)
	for _, step := range steps {
		t.Run(step.name, func(t *testing.T) { step.run(s.newCheck(t, alone)) })
	}
	if !t.Failed() {
		t.Run("concurrently", s.runConcurrently)
	}
	t.Run("given_back", func(t *testing.T) {
		s.close(t)
		for _, imbalance := range s.ledger.imbalances() {
			t.Error(imbalance)
		}
	})
}

// A suite is what the checks of one Run share.
type suite struct {
	class  mk.Class // as it was registered
	ledger *ledger
	spec   string   // of the device, in the counting copy of the class
	kind   *mk.Kind // the device
	twin   *mk.Kind // the next device, or the same one opened again
	shared *mk.Stream
}

func newSuite(t *testing.T, spec string) *suite {
	t.Helper()
	name, number, numbered := strings.Cut(spec, ":")
	classes := mk.Classes()
	at := slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == name })
	index, err := strconv.ParseUint(number, 10, 31)
	count, countErr := mk.Count(name)
	if at < 0 || numbered && err != nil || countErr != nil || int(index) >= count {
		_, err := mk.Open(spec) // for its explanation
		t.Fatalf("there is no device to check: %v", err)
	}
	s := &suite{class: classes[at], ledger: newLedger()}
	if name != "host" { // a copy would not be mk.Host
		name = s.ledger.register(s.class)
	}
	s.spec = fmt.Sprintf("%s:%d", name, index)
	t.Cleanup(func() { s.close(t) })
	c := s.newCheck(t, alone)
	s.kind, err = mk.Open(s.spec)
	c.must(err)
	s.twin, err = mk.Open(fmt.Sprintf("%s:%d", name, (int(index)+1)%count))
	c.must(err)
	s.shared, err = s.kind.NewStream()
	c.must(err)
	if s.kind.String() == "" {
		t.Error("Format gave an empty description")
	}
	return s
}

// close may be repeated.
func (s *suite) close(t *testing.T) {
	if err := s.shared.Close(); err != nil {
		t.Error(err)
	}
	for _, k := range []*mk.Kind{s.kind, s.twin} {
		if k == nil {
			continue
		}
		if err := k.Close(); err != nil {
			t.Error(err)
		}
	}
	s.kind, s.twin = nil, nil
}

// runConcurrently starts each goroutine at a different step, so that unlike calls overlap too.
func (s *suite) runConcurrently(t *testing.T) {
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := range steps {
				if step := steps[(i+worker*len(steps)/workers)%len(steps)]; worker < step.workers {
					t.Run(step.name, func(t *testing.T) { step.run(s.newCheck(t, worker)) })
				}
			}
		})
	}
	running.Wait()
}
