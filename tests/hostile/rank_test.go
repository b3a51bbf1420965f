//go:build linux && !gex_portable

package hostile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	_ "github.com/gogex/gogex/cuda"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	_ "github.com/gogex/gogex/hip"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

const (
	streamCount = 16
	moreCalls   = 5000        // enough to fill every hardware queue
	short, long = 4, 65 << 10 // elements of a call
	elements    = 3*long + (streamCount+moreCalls)*short

	// lateness is enough for the early rank to be inside its blocking call.
	lateness = 100 * time.Millisecond
)

type rank struct {
	plan
	ctx      context.Context
	client   *gex.Client
	early    bool
	kind     *mk.Kind
	driver   *gputest.Driver
	comm     *ccl.Comm
	streams  []*mk.Stream
	native   uintptr // a stream for the program's own kernel
	src, dst mk.Buf[int32]

	round int32
	calls int     // in this round
	want  []int32 // of dst, as far as those calls have used it
}

// A step prepares something on both ranks, and passes its blocking call to [rank.whilePeerIsLate].
type step struct {
	name string
	run  func(*rank)
}

var steps = []step{
	{"free", func(r *rank) {
		device, pinned := must.Get(mk.Alloc[byte](r.kind, 1<<20)), must.Get(mk.AllocPinned[byte](r.kind, 1<<20))
		r.whilePeerIsLate(func() { must.Do(device.Free()) })
		r.whilePeerIsLate(func() { must.Do(pinned.Free()) })
	}},
	{"native-free", func(r *rank) {
		address := must.Get(r.driver.Alloc(1 << 20))
		r.whilePeerIsLate(func() { must.Do(r.driver.Free(address)) })
	}},
	{"first-launch", func(r *rank) {
		kernel := must.Get(r.driver.NewKernel())
		r.whilePeerIsLate(func() { must.Do(kernel.Launch(r.native)) })
		must.Do(r.kind.Sync())
		must.Do(kernel.Close())
	}},
	{"new-segment", (*rank).openSegment},
	{"more-calls", func(r *rank) {
		r.whilePeerIsLate(func() {
			for i := range moreCalls {
				if i%r.Mix == 0 || r.comm.Path() == ccl.PathKernel {
					r.allReduce(short)
				} else {
					r.copy(short)
				}
			}
		})
	}},
}

func (p plan) runRank() {
	r := &rank{plan: p, ctx: context.Background()}
	if p.Step != "" && !slices.ContainsFunc(steps, func(s step) bool { return s.name == p.Step }) {
		panic("there is no step " + p.Step)
	}
	r.watch(step{"start", (*rank).start})
	for _, s := range steps {
		if p.Step == "" || p.Step == s.name {
			r.watch(s)
		}
	}
	r.watch(step{"end", (*rank).end})
}

func (r *rank) start() {
	r.client = must.Get(gex.Init(r.ctx, gex.Config{}))
	r.early = r.client.Rank() == 0
	r.kind = must.Get(mk.Open(fmt.Sprintf("%s:%d", r.Class, r.Devices[r.client.Rank()])))
	r.driver = must.Get(gputest.NewDriver(r.Class, r.kind))
	r.comm = must.Get(ccl.NewComm(r.ctx, r.client.World(), r.kind))
	r.src, r.dst = must.Get(mk.Alloc[int32](r.kind, elements)), must.Get(mk.Alloc[int32](r.kind, elements))
	for i := range streamCount {
		r.streams = append(r.streams, must.Get(r.kind.NewStream()))
		if r.Native && i%2 == 0 {
			r.native = must.Get(r.driver.Handle(r.streams[i]))
		}
	}
}

func (r *rank) end() {
	must.Do(r.comm.Close(r.ctx))
	for _, s := range r.streams {
		must.Do(s.Close())
	}
	must.Do(r.src.Free())
	must.Do(r.dst.Free())
	must.Do(r.client.Close(r.ctx))
	must.Do(r.kind.Close())
	must.Do(doubles.Audit(r.Class))
}

func (r *rank) barrier() { must.Do(r.client.World().Barrier(r.ctx)) }

func (r *rank) input(rank, i int) int32 { return r.round<<20 + int32(i*(rank+1)) }

// next returns the next stream and the next n elements, which are to end as the sum of some ranks' inputs.
func (r *rank) next(n int, ranks ...int) (s *mk.Stream, dst, src mk.Buf[int32]) {
	from := len(r.want)
	for i := from; i < from+n; i++ {
		var sum int32
		for _, rank := range ranks {
			sum += r.input(rank, i)
		}
		r.want = append(r.want, sum)
	}
	r.calls++
	return r.streams[r.calls%streamCount], r.dst.Slice(from, from+n), r.src.Slice(from, from+n)
}

func (r *rank) allReduce(n int) {
	s, dst, src := r.next(n, 0, 1)
	must.Do(ccl.AllReduce(r.comm, dst, src, gex.Sum, s))
}

// swap exchanges n elements with the peer in a group.
func (r *rank) swap(n int) {
	peer := 1 - r.client.Rank()
	s, dst, src := r.next(n, peer)
	must.Do(r.comm.Group(s, func() error { return errors.Join(ccl.Send(r.comm, src, peer, s), ccl.Recv(r.comm, dst, peer, s)) }))
}

func (r *rank) allToAllV(n int) {
	peer, counts := 1-r.client.Rank(), make([]int, 2)
	s, dst, src := r.next(n, peer)
	counts[peer] = n
	must.Do(ccl.AllToAllV(r.comm, dst, counts, src, counts, s))
}

func (r *rank) copy(n int) { must.Do(mk.CopyAsync(r.next(n, r.client.Rank()))) }

// whilePeerIsLate has both ranks enqueue a collective or a group on each stream and then call f. The late rank starts a moment
// after the early one has reached f, and needs nothing more of it, so the program itself has no deadlock.
func (r *rank) whilePeerIsLate(f func()) {
	r.round, r.calls, r.want = r.round+1, 0, nil
	data := make([]int32, elements)
	for i := range data {
		data[i] = r.input(r.client.Rank(), i)
	}
	must.Do(mk.Copy(r.src, mk.Of(data)))

	if !r.early {
		r.barrier()
		time.Sleep(lateness)
	}
	r.allReduce(long)
	r.swap(long)
	r.swap(short)
	r.allToAllV(long)
	for r.calls < streamCount {
		r.allReduce(short)
	}
	if r.early {
		r.barrier()
	}
	f()

	for _, s := range r.streams {
		must.Do(s.Sync(r.ctx))
	}
	must.Do(mk.Copy(mk.Of(data), r.dst))
	for i, want := range r.want {
		if data[i] != want {
			panic(fmt.Sprintf("element %d of the results is %d, want %d", i, data[i], want))
		}
	}
}

func (r *rank) openSegment() {
	me, peer := r.client.Rank(), 1-r.client.Rank()
	segment := must.Get(gex.NewSegment[int32](r.client, r.kind, 1))
	must.Do(mk.Copy(segment.Buf(), mk.Of([]int32{int32(100 + me)})))
	starts := make([]gex.Ptr[int32], 2)
	must.Do(coll.AllGather(r.ctx, r.client.World(), starts, []gex.Ptr[int32]{segment.At(0)}))
	r.whilePeerIsLate(func() {
		got := make([]int32, 1)
		doubles.Calls(r.Class)
		must.Do(gex.Get(r.client, got, starts[peer]))
		if got[0] != int32(100+peer) {
			panic(fmt.Sprintf("the peer's segment has %d", got[0]))
		}
		calls := doubles.Calls(r.Class)
		if calls != nil && r.Conduit == "smp" && calls["cuIpcOpenMemHandle_v2"]+calls["hipIpcOpenMemHandle"] == 0 {
			panic(fmt.Sprint("the Get did not open the peer's segment: it called ", calls))
		}
	})
	// The early rank can unmap the other's segment only once its collectives have ended, and they wait for that rank.
	if r.barrier(); !r.early {
		time.Sleep(lateness)
		must.Do(segment.Close())
	}
	r.allReduce(short)
	for _, s := range r.streams {
		must.Do(s.Sync(r.ctx))
	}
	must.Do(segment.Close())
}

// watch takes a step, and ends the process if it hangs.
func (r *rank) watch(s step) {
	began := time.Now()
	defer time.AfterFunc(r.Patience, func() {
		fmt.Printf("HANG: the step %s has not ended after %v. In the driver:\n%s", s.name, r.Patience, driverCallers())
		time.Sleep(time.Second) // for the other rank's report
		os.Exit(1)
	}).Stop()
	s.run(r)
	fmt.Printf("%s took %v\n", s.name, time.Since(began).Round(time.Millisecond))
}

var ourFunction = regexp.MustCompile(`(?m)^github\.com/\S+/gogex/(?:\S+/)?(\S+)\(.*\)$`)

// driverCallers has a line for each distinct stack that ends in a driver.
func driverCallers() string {
	dump := make([]byte, 16<<20)
	var lines []string
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		var names []string
		for _, match := range ourFunction.FindAllStringSubmatch(stack, -1) {
			names = append(names, match[1])
		}
		if len(names) > 0 && strings.HasPrefix(names[0], "dl.") {
			lines = append(lines, "\t"+strings.Join(names[1:], " < ")+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "")
}
