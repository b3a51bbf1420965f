package main

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

const cells = 512 // in a block

type block [cells]uint64

// A place says which ranks of the job have a block and its copy.
type place struct{ owner, buddy int }

// A ring is one rank's part. Steps use two sets of slots in turn, so a step that fails spoils nothing that was saved.
type ring struct {
	c       *gex.Client
	team    *gex.Team
	blocks  int
	slots   *gex.Array[block] // on every rank, two for each block
	places  []place           // by block
	step    int               // the latest that this rank knows to be saved everywhere
	next    []place           // those that the last recovery chose
	moves   int               // how many recoveries this rank knows to have saved everything
	file    string            // for a checkpoint, if any
	midStep func()
}

func newRing(ctx context.Context, c *gex.Client) (*ring, error) {
	r := &ring{c: c, team: c.World(), blocks: c.Size()}
	var err error
	if r.slots, err = gex.Alloc[block](ctx, r.team, mk.Host, 2*r.blocks); err != nil {
		return nil, err
	}
	for b := range r.blocks {
		r.places = append(r.places, place{b, (b + 1) % r.blocks})
		for i := range cells {
			r.local(b, 0)[i] = uint64(b*cells + i) // anyone can work out the first state, so it needs no saving
		}
	}
	return r, nil
}

func (r *ring) local(b, step int) *block { return &r.slots.Local()[2*b+step%2] }

// save copies this rank's blocks to their buddies, and returns once all ranks have done so.
func (r *ring) save(ctx context.Context, step int, places []place) error {
	for b, p := range places {
		if p.owner == r.c.Rank() {
			if err := gex.PutVal(r.c, r.slots.At(p.buddy, 2*b+step%2), *r.local(b, step)); err != nil {
				return err
			}
		}
	}
	return r.team.Barrier(ctx)
}

// run takes the remaining steps, and returns the checksum.
func (r *ring) run(ctx context.Context, steps int) (uint64, error) {
	for ; r.step < steps; r.step++ {
		if err := r.stopIfAsked(ctx); err != nil {
			return 0, err
		}
		last := r.mine(func(b *block) uint64 { return b[cells-1] })
		if err := coll.AllReduce(ctx, r.team, last, last, gex.Sum); err != nil {
			return 0, err
		}
		r.midStep()
		for b, p := range r.places {
			if p.owner == r.c.Rank() {
				advance(r.local(b, r.step+1), r.local(b, r.step), last[(b+r.blocks-1)%r.blocks])
			}
		}
		if err := r.save(ctx, r.step+1, r.places); err != nil {
			return 0, err
		}
	}
	sums := r.mine(func(b *block) uint64 { return checksum(b[:]) })
	err := coll.AllReduce(ctx, r.team, sums, sums, gex.Sum)
	return checksum(sums), err
}

// mine returns a word for each block, which is zero unless this rank owns it.
func (r *ring) mine(word func(*block) uint64) []uint64 {
	words := make([]uint64, r.blocks)
	for b, p := range r.places {
		if p.owner == r.c.Rank() {
			words[b] = word(r.local(b, r.step))
		}
	}
	return words
}

// recover follows a Shrink. It gives each block an owner and a buddy that are alive.
func (r *ring) recover(ctx context.Context) error {
	// The last barrier may have passed on some ranks and failed on others. If it passed on any, all had saved.
	latest := []int{r.step, r.moves}
	if err := coll.AllReduce(ctx, r.team, latest, latest, gex.Max); err != nil {
		return err
	}
	if latest[1] > r.moves {
		r.places = r.next
	}
	r.step, r.moves, r.next = latest[0], latest[1], make([]place, r.blocks)
	for b, p := range r.places {
		member, alive := r.team.RankOf(p.owner)
		if !alive {
			if member, alive = r.team.RankOf(p.buddy); !alive {
				return fmt.Errorf("block %d is gone: rank %d and its copy on rank %d are both lost; start again", b, p.owner, p.buddy)
			}
		}
		r.next[b] = place{r.team.JobRank(member), r.team.JobRank((member + 1) % r.team.Size())}
	}
	if err := r.save(ctx, r.step, r.next); err != nil {
		return err
	}
	r.places, r.moves = r.next, r.moves+1
	return nil
}

// advance mixes each cell with the one on its left, so an error anywhere changes the checksum.
func advance(next, now *block, left uint64) {
	for i, cell := range now {
		next[i], left = mix(cell, left), cell
	}
}

func mix(a, b uint64) uint64 { return (a^a>>29)*0x9e3779b97f4a7c15 + b }

func checksum(words []uint64) (sum uint64) {
	for _, word := range words {
		sum = mix(sum, word)
	}
	return sum
}
