package conformance

import (
	"errors"
	"strings"
	"testing"

	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

var cclOneStreamCases = []testCase{{"ccl-ring", cclRing, anyJob}, {"ccl-1f1b", cclOneForwardOneBackward, anyJob}}

// The cases run on teams of the first ranks too. A double has 4 devices, so on one host those take the paths kernel and
// streams, and on three also hierarchical and proxy.
func TestCCLOnOneStream(t *testing.T) {
	onOneHost := overSMP
	onOneHost.sizes = []int{7}
	for _, kinds := range []string{"emu:0 emu:1", "opencl", "cuda:0 cuda:1 cuda:2 cuda:3", "hip:0 hip:1 hip:2 hip:3"} {
		for _, config := range []configuration{onOneHost, across("hosts", cluster{ranks: []int{2, 2, 3}})} {
			config.kinds = strings.Fields(kinds)
			t.Run(classOf(config.kinds[0])+"/"+config.name, config.running(cclOneStreamCases).check)
		}
	}
}

// amongFirst runs fn on a communicator of the first ranks. On a GPU, every second member has its stream's native handle.
// fn calls meanwhile once its calls are in the stream, and that frees memory and launches a new kernel.
func (r *rank) amongFirst(size int, fn func(m *member, meanwhile func())) {
	team := must(r.world.Split(r.ctx, either(r.me < size, 0, 1), r.me))
	if r.me < size {
		m, class := r.newMemberOf(team), classOf(r.specOf(r.me, 0))
		spare := must(mk.Alloc[byte](m.on, 1<<10))
		meanwhile := func() { ok(spare.Free()) }
		if class == "cuda" || class == "hip" {
			driver := must(gputest.NewDriver(class, m.on))
			native := must(driver.Handle(either(r.me%2 == 0, m.s, m.newStream())))
			address, kernel := must(driver.Alloc(1<<10)), must(driver.NewKernel())
			meanwhile = func() {
				ok(either(size%2 == 0, func() error { return errors.Join(kernel.Launch(native), driver.Free(address)) },
					func() error { return errors.Join(driver.Free(address), kernel.Launch(native)) })())
				ok(errors.Join(spare.Free(), m.on.Sync(), kernel.Close()))
			}
		}
		fn(m, meanwhile)
		ok(m.comm.Close(r.ctx))
	}
	ok(team.Close(r.ctx))
}

// cclRing passes each block on in a second group, which sends what the first has received. The longest goes one step.
func cclRing(r *rank) {
	longest := either(race.Enabled, 17<<20, 64<<20)
	gate, data, got := r.newGate(), pattern(longest+r.n), make([]byte, 1<<20) // a rank's block starts at its rank
	for size := 1; size <= r.n; size++ {
		r.amongFirst(size, func(m *member, meanwhile func()) {
			lengths := []int{0, 1, 64 << 10, 64<<10 + 1, 1600<<10 + 3}
			if size == r.n || size == either(r.brief.Nbrhd[0] == r.n, 2, 4) { // the smaller team has kernels
				lengths = append(lengths, longest)
			}
			var rings [][]mk.Buf[byte]
			for i, n := range lengths {
				ring := make([]mk.Buf[byte], either(i < 5, 3, 2))
				for step := range ring {
					ring[step] = must(mk.Alloc[byte](m.on, n))
				}
				ok(mk.Copy(ring[0], mk.Of(data[r.me:][:n])))
				rings = append(rings, ring)
			}
			if r.me > 0 { // rank 0's calls must return without their peers'
				gate.await(0)
			}
			for i, ring := range rings {
				for step := 1; step < len(ring); step++ {
					ok(shift(m.comm, ring[step], ring[step-1], m.s))
				}
				for to := 1; to < size && r.me == 0 && i == 4; to++ {
					gate.notify(to)
				}
			}
			meanwhile()
			m.sync()
			for _, ring := range rings {
				steps := len(ring) - 1
				for at, want := 0, data[(r.me+steps*(size-1))%size:]; at < ring[0].Len(); at += len(got) {
					n := min(len(got), ring[0].Len()-at)
					ok(mk.Copy(mk.Of(got[:n]), ring[steps].Slice(at, at+n)))
					same("a piece of a block", got[:n], want[at:][:n])
				}
				for _, buf := range ring {
					ok(buf.Free())
				}
			}
		})
	}
}

// cclOneForwardOneBackward is a pipeline whose stages alternate between a forward and a backward pass. A stage sends one
// batch as it receives another, while its neighbour does the opposite. Each pass adds the stage's weights.
func cclOneForwardOneBackward(r *rank) {
	const batches, n = 9, 20 << 10 // too long for a Send that does not wait
	for _, stages := range []int{min(4, r.n), r.n} {
		r.amongFirst(stages, func(m *member, meanwhile func()) {
			c, s, first, last := m.comm, m.s, r.me == 0, r.me == stages-1
			inputs := make([]int32, batches*n)
			for i := range inputs {
				inputs[i] = int32(i)
			}
			all, weights := holding(m, either(first, inputs, make([]int32, batches*n))), holding(m, filled(n, int32(r.me+1)))
			batch := func(i int) mk.Buf[int32] { return all.Slice(i*n, (i+1)*n) }
			pass := func(i int) { ok(mk.ReduceAsync(s, batch(i), mk.Sum, batch(i), weights)) }
			// exchange leaves out a batch that does not exist, and a peer.
			exchange := func(peer, send, recv int) {
				ok(c.Group(s, func() (err error) {
					if uint(peer) < uint(stages) && uint(send) < batches {
						err = ccl.Send(c, batch(send), peer, s)
					}
					if uint(peer) < uint(stages) && uint(recv) < batches && err == nil {
						err = ccl.Recv(c, batch(recv), peer, s)
					}
					return err
				}))
			}
			ahead := stages - 1 - r.me
			for i := range ahead {
				exchange(r.me-1, -1, i)
				pass(i)
				ok(ccl.Send(c, batch(i), r.me+1, s))
			}
			exchange(r.me-1, -1, ahead)
			for back := range batches {
				if back+ahead < batches {
					pass(back + ahead)
				}
				exchange(r.me+1, either(last, -1, back+ahead), back)
				pass(back)
				exchange(r.me-1, back, back+ahead+1)
			}
			meanwhile()
			m.sync()
			for i := range inputs { // every stage's weights on the way there, and all but the earlier stages' on the way back
				inputs[i] += int32(stages*(stages+1) - r.me*(r.me+1)/2)
			}
			same("the gradients", contents(all), inputs)
		})
	}
}
