package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/wire"
)

// A huddle is the meeting of ranks that have no team yet. In each round every one sends a note to the lowest, which
// answers all. A rank that gives up withdraws, so the huddle can be tried again. If its first note has been taken by
// then, the second round ends with errWithdrawn and the others start afresh.
type huddle struct {
	job     *Job
	id      uint64 // the same on all
	name    string
	ranks   []int  // in the job, sorted
	attempt uint64 // this rank's
	joined  []note // on the lowest rank: the others' first notes
	// disorder is the lowest rank's finding that orders differ. It stands once nobody has withdrawn.
	disorder error
}

var errWithdrawn = errors.New("a member withdrew")

// withdrawn is the word of a note whose error is errWithdrawn.
const withdrawn = 1

// A note is one wire.TeamHuddle. Its arguments are the huddle's id, the sort, the attempt of whichever end is not the
// lowest rank, a word, and one more than the code of the error that is the payload, or 0.
type note struct {
	from    int
	attempt uint64
	word    uint64
	err     error
}

// The sorts of note.
const (
	joinNote = iota
	laterNote
	withdrawalNote
)

// huddles is the notes that have come.
type huddles struct {
	changes atomic.Uint64 // of anything that a huddle waits for

	mu       sync.Mutex
	joins    map[uint64][]note // by huddle, until the lowest rank takes them
	attempts map[uint64][]note // later ones, for the attempts in which this rank is taking part
}

func (j *Job) serveHuddle(c *engine.Call) {
	if !c.Has(5) {
		return
	}
	id, sort, n := c.Args[0], c.Args[1], note{from: c.Peer, attempt: c.Args[2], word: c.Args[3]}
	if c.Args[4] != 0 {
		if n.err = wire.DecodeError(c.Payload); n.word == withdrawn {
			n.err = errWithdrawn
		}
	}
	all := &j.huddles
	all.mu.Lock()
	if notes, live := all.attempts[n.attempt]; live {
		all.attempts[n.attempt] = append(notes, n)
	} else if sort == joinNote {
		all.joins[id] = append(all.joins[id], n)
	} else if sort == withdrawalNote {
		all.dropJoins(id, func(join note) bool { return join.attempt == n.attempt })
	}
	all.mu.Unlock()
	j.stirHuddles()
}

// dropJoins is called with all.mu held.
func (all *huddles) dropJoins(id uint64, drop func(note) bool) {
	if all.joins[id] = slices.DeleteFunc(all.joins[id], drop); len(all.joins[id]) == 0 {
		delete(all.joins, id)
	}
}

func (j *Job) stirHuddles() {
	j.huddles.changes.Add(1)
	j.engine.Ring()
}

func (h *huddle) leads() bool { return h.ranks[0] == h.job.engine.Rank }

func (h *huddle) send(to int, sort, attempt, word uint64, err error) {
	r := engine.Request{Handler: wire.TeamHuddle}
	r.SetArgs(0, h.id, sort, attempt, word, 0)
	if err != nil {
		r.Args[4], r.Payload = 1, wire.EncodeError(err)
	}
	if errors.Is(err, errWithdrawn) {
		r.Args[3] = withdrawn
	}
	h.job.engine.Post(to, &r)
}

// join is the first round. It returns the team's key.
func (h *huddle) join(ctx context.Context, order uint64) (key uint64, err error) {
	all := &h.job.huddles
	if !h.leads() {
		all.mu.Lock()
		all.attempts[h.attempt] = nil
		all.mu.Unlock()
		h.send(h.ranks[0], joinNote, h.attempt, order, nil)
		return h.answer(ctx)
	}
	if err := h.await(ctx, h.takeJoins); err != nil {
		return 0, err
	}
	for _, join := range h.joined {
		if join.word != order {
			h.disorder = fmt.Errorf("%w: ranks %d and %d of the job list the members in different orders",
				errs.ErrMismatch, h.ranks[0], join.from)
		}
	}
	key = h.job.newKey()
	h.answerAll(key, nil)
	return key, nil
}

// takeJoins takes the oldest join of every other rank, or returns those that have none.
func (h *huddle) takeJoins() (late []int) {
	all, oldest := &h.job.huddles, map[int]note{}
	for _, join := range slices.Backward(all.joins[h.id]) {
		oldest[join.from] = join
	}
	for _, rank := range h.ranks[1:] {
		if _, ok := oldest[rank]; !ok {
			late = append(late, rank)
		}
	}
	if late == nil {
		all.dropJoins(h.id, func(join note) bool { return oldest[join.from].attempt == join.attempt })
		for _, join := range oldest {
			h.joined, all.attempts[join.attempt] = append(h.joined, join), nil
		}
	}
	return late
}

// agree is a later round. All have arrived, so it waits only for the network.
func (h *huddle) agree(failure error) error {
	if failure != nil {
		failure = fmt.Errorf("on rank %d of the job: %w", h.job.engine.Rank, failure)
	}
	if !h.leads() {
		h.send(h.ranks[0], laterNote, h.attempt, 0, failure)
		_, err := h.answer(context.Background())
		return err
	}
	for _, join := range h.joined {
		n, err := h.next(context.Background(), join.from, join.attempt)
		if failure = cmp.Or(failure, err, n.err); failure != nil {
			break
		}
	}
	failure = cmp.Or(failure, h.disorder)
	h.answerAll(0, failure)
	return failure
}

func (h *huddle) answerAll(word uint64, err error) {
	for _, join := range h.joined {
		h.send(join.from, laterNote, join.attempt, word, err)
	}
}

// answer waits for the lowest rank's note, or else withdraws.
func (h *huddle) answer(ctx context.Context) (word uint64, err error) {
	n, err := h.next(ctx, h.ranks[0], h.attempt)
	if err != nil {
		cause := errWithdrawn
		if ctx.Err() == nil { // waiting for this rank to come back would be in vain
			cause = fmt.Errorf("rank %d of the job gave up: %s", h.job.engine.Rank, err.Error())
		}
		h.send(h.ranks[0], withdrawalNote, h.attempt, 0, cause)
		return 0, err
	}
	return n.word, cmp.Or(h.deadUnless(n.err == nil), n.err)
}

// deadUnless returns a member's death, which has lost its type if another has passed it on.
func (h *huddle) deadUnless(fine bool) (err error) {
	for i := 0; !fine && err == nil && i < len(h.ranks); i++ {
		err = h.job.engine.Err(h.ranks[i])
	}
	return err
}

func (h *huddle) next(ctx context.Context, from int, attempt uint64) (n note, err error) {
	attempts := h.job.huddles.attempts
	err = h.await(ctx, func() []int {
		if len(attempts[attempt]) == 0 {
			return []int{from}
		}
		n, attempts[attempt] = attempts[attempt][0], attempts[attempt][1:]
		return nil
	})
	return n, err
}

// await waits until try, which runs under the notes' lock after each change, finds nobody late.
func (h *huddle) await(ctx context.Context, try func() (late []int)) error {
	j := h.job
	w := j.engine.MemoryWaiter(ctx, 0)
	defer w.End()
	var late []int
	for seen := j.huddles.changes.Load() - 1; ; {
		if now := j.huddles.changes.Load(); now != seen || j.engine.Stopped() {
			seen = now
			j.huddles.mu.Lock()
			late = try()
			j.huddles.mu.Unlock()
			if err := h.deadUnless(late == nil); late == nil || err != nil {
				return err
			}
		}
		if err := w.Pause(); err != nil {
			return fmt.Errorf("%w while rank %d of the job %s", err, j.engine.Rank, waitsFor(late))
		}
		if wait := w.Listed(); wait != nil {
			wait.Describe(engine.About{Call: fmt.Sprintf("Subteam(%q)", h.name), Late: late})
		}
	}
}

func (h *huddle) end() {
	all := &h.job.huddles
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.attempts, h.attempt)
	for _, join := range h.joined {
		delete(all.attempts, join.attempt)
	}
}
