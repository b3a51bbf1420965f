package kernels_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/testing/ptx"
)

// Offsets in a slot and in the mailbox.
const (
	atRelease, atRefused, atWaiting, atEnded, atKnown, atValue = 0, 8, 16, 24, 32, 40
	atPosted, atDone, atOld, atCommand, atPairs                = 0, 64, 72, 128, 192
)

// A wordsRig is the memory that launches of the words kernel share.
type wordsRig struct {
	*ptx.Machine
	t      *testing.T
	kernel *ptx.Kernel
	base   kernels.WordsCall
}

func newWordsRig(t *testing.T, k *ptx.Kernel, seed uint64) wordsRig {
	m := ptx.New(seed)
	zeros := func(name string, n int) uint64 { return m.Alloc(name, n, 0, n) }
	r := wordsRig{m, t, k, kernels.WordsCall{
		Word: zeros("word", 8), FailedAt: zeros("guard", 8), Mailbox: zeros("mailbox", 1024), Claimed: zeros("claimed", 8),
	}}
	m.Store(r.base.FailedAt, math.MaxUint64)
	return r
}

func littleEndian(v any) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, v)
	return data
}

// launch returns the launch's slot, which is a new one for 0.
func (r wordsRig) launch(s *ptx.Stream, scalars words.Scalars, slot uint64) uint64 {
	c := r.base
	if c.Scalars, c.Slot = scalars, slot; slot == 0 {
		c.Slot = r.Alloc("slot", words.SlotBytes, 0, words.SlotBytes)
	}
	threads := 1
	if c.Number = 5; c.Mode <= words.Wait {
		threads = 5
	}
	s.Launch(r.kernel, 1, threads, littleEndian(c))
	return c.Slot
}

func (r wordsRig) want(what string, got, want uint64) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("%s is %#x, want %#x", what, got, want)
	}
}

func (r wordsRig) wantRun(want error) {
	r.t.Helper()
	if err := r.Run(); !errors.Is(err, want) {
		r.t.Fatalf("the kernels ended with %v, want %v", err, want)
	}
}

// produceAndConsume has some GPUs write data and signal, and another wait for them and read it. Only sums can have two.
func produceAndConsume(t *testing.T, k, copier *ptx.Kernel, signal words.Scalars, producers int, seed uint64) error {
	r, data := newWordsRig(t, k, seed), []byte("what two producers have written for one consumer")
	src, inbox, out := upload(r.Machine, "src", data, 0), r.Alloc("inbox", len(data), 0, len(data)), r.Alloc("out", len(data), 0, 0)
	move := func(s *ptx.Stream, to, from uint64, n int) {
		s.Launch(copier, 1, 2, littleEndian([...]uint64{to, from, r.base.FailedAt, uint64(n), 0}))
	}
	consumer, share := r.NewStream(producers), len(data)/producers
	r.launch(consumer, words.Scalars{Mode: words.Wait, Value: uint64(producers), Most: math.MaxUint64}, 0)
	move(consumer, out, inbox, len(data))
	for gpu := range producers {
		s := r.NewStream(gpu)
		move(s, inbox+uint64(gpu*share), src+uint64(gpu*share), share)
		r.launch(s, signal, 0)
	}
	if err := r.Run(); err != nil {
		return err
	}
	if got := r.Read(out, len(data)); !bytes.Equal(got, data) {
		return errors.New("the consumer read " + string(got))
	}
	return nil
}

func TestPTXOrdersDataBeforeItsSignal(t *testing.T) {
	t.Parallel()
	text := kernels.PTX[strings.Index(kernels.PTX, ".entry "+kernels.Words):]
	k, copier := compile(t, text, kernels.Words), compile(t, kernels.PTX, kernels.GuardedCopy)
	sum, set := words.Scalars{Mode: words.SignalSum, Value: 1}, words.Scalars{Mode: words.SignalSet, Value: 1}
	for seed := range uint64(200) {
		if err := errors.Join(produceAndConsume(t, k, copier, sum, 2, seed), produceAndConsume(t, k, copier, set, 1, seed)); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	for strong, weak := range map[string]string{"ld.acquire.sys": "ld.relaxed.sys", "atom.acq_rel.sys": "atom.relaxed.sys"} {
		broken := compile(t, strings.ReplaceAll(text, strong, weak), kernels.Words)
		if err := produceAndConsume(t, broken, copier, sum, 2, 1); !errors.Is(err, ptx.ErrRace) {
			t.Errorf("with %s in place of %s the interpreter found %v", weak, strong, err)
		}
	}
}

// Two kernels wait, and a third is launched for each command. Whichever takes it, it is run once.
func TestPTXRunsEachCommandOnce(t *testing.T) {
	t.Parallel()
	k := compile(t, kernels.PTX, kernels.Words)
	for seed := range uint64(100) {
		r, random := newWordsRig(t, k, seed), rand.New(rand.NewPCG(seed, 0))
		for range 2 {
			r.launch(r.NewStream(0), words.Scalars{Mode: words.Wait, Value: 99, Most: 99}, 0)
		}
		box, copier, number := r.base.Mailbox, r.NewStream(0), uint64(0)
		run := func(op words.Op, word, bytes, count, value, want uint64) uint64 {
			r.Write(box+atCommand, littleEndian([...]uint64{uint64(op), word, bytes, count, value, want}))
			number++
			r.Store(box+atPosted, number)
			r.launch(copier, words.Scalars{Mode: words.Serve}, 0)
			if err := r.RunUntil(func() bool { return r.Load(box+atDone) == number }); err != nil {
				t.Fatalf("seed %d, command %d: %v", seed, number, err)
			}
			return binary.LittleEndian.Uint64(r.Read(box+atOld, 8))
		}
		n, count := 1+random.IntN(100), 1+random.IntN(7)
		data, want := make([]byte, n*count), make([]byte, n*count)
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		dst, src := r.Alloc("dst", len(data), random.IntN(16), len(data)), upload(r.Machine, "src", data, random.IntN(16))
		for i, to := range random.Perm(count) {
			r.Write(box+atPairs+16*uint64(i), littleEndian([...]uint64{dst + uint64(to*n), src + uint64(i*n)}))
			copy(want[to*n:], data[i*n:][:n])
		}
		if run(words.Copy, 0, uint64(n), uint64(count), 0, 0); !bytes.Equal(r.Read(dst, len(want)), want) {
			t.Fatalf("seed %d: %d pieces of %d bytes were copied wrongly", seed, count, n)
		}
		word, half := r.base.Word, r.Alloc("half", 4, 4, 4)
		r.want("the first sum's old value", run(words.Add, word, 8, 0, 3, 0), 0)
		r.want("the second's", run(words.Add, word, 8, 0, 4, 0), 3)
		r.want("a failed swap's", run(words.CompareAndSwap, word, 8, 0, 1, 6), 7)
		r.want("a swap's", run(words.CompareAndSwap, word, 8, 0, 1<<40, 7), 7)
		r.want("a narrow swap's", run(words.CompareAndSwap, half, 4, 0, 1<<31, 0), 0)
		r.want("a failed narrow swap's", run(words.CompareAndSwap, half, 4, 0, 2, 0), 1<<31)
		r.want("the last one's", run(words.Swap, word, 8, 0, 99, 0), 1<<40)
		r.wantRun(nil)
	}
}

func TestPTXWaitsOnlyAsLongAsItMay(t *testing.T) {
	t.Parallel()
	r := newWordsRig(t, compile(t, kernels.PTX, kernels.Words), 1)
	s, word := r.NewStream(0), r.base.Word
	never := words.Scalars{Mode: words.Wait, Most: 1 << 63, Outside: 1}

	slot := r.launch(s, words.Scalars{Mode: words.SignalSet, Value: 1 << 63}, 0)
	peeked := r.launch(s, words.Scalars{Mode: words.Peek}, 0)
	waiting := r.launch(s, never, 0)
	r.launch(s, words.Scalars{Mode: words.SignalSum, Value: 1}, 0)
	r.wantRun(ptx.ErrStuck)
	r.want("the signal's value", r.Load(slot+atValue)+r.Load(slot+atKnown), 1<<63+1)
	r.want("the value that was peeked at", r.Load(peeked+atValue), 1<<63)
	r.want("the count of waits", r.Load(waiting+atWaiting), 1)
	r.Store(r.base.FailedAt, 5)
	r.wantRun(nil)
	r.want("the word after a signal on a stream that had failed", r.Load(word), 1<<63)
	r.want("the end of the wait", r.Load(waiting+atEnded), 1)

	// In a graph, each launch that may not go on stays until the host has seen it.
	r.Store(r.base.FailedAt, math.MaxUint64)
	replay := words.Scalars{Mode: words.SignalSum, Value: 1, Replayed: 1}
	slot = r.launch(s, replay, 0)
	r.wantRun(nil)
	r.Store(slot+atRefused, 1)
	for _, number := range []uint64{1, 3} {
		r.launch(s, replay, slot)
		r.wantRun(ptx.ErrStuck)
		r.want("the count of waits", r.Load(slot+atWaiting), number)
		r.Store(slot+atRelease, number)
		r.wantRun(nil)
	}
	r.want("the word after one replay that was allowed", r.Load(word), 1<<63+1)
}
