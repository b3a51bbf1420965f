package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

const checkpointVersion = 1

// A checkpoint is the whole ring after some step, as a file holds it in JSON.
type checkpoint struct {
	Version, Step int
	Blocks        []block
}

// errStopped ends a run that has saved itself.
var errStopped = errors.New("stopped")

// stopIfAsked is collective, so all ranks stop after the same step, whichever of them the signal has reached by then.
func (r *ring) stopIfAsked(ctx context.Context) error {
	if r.file == "" {
		return nil // and a signal ends the job at once, as nothing catches it
	}
	if asked, err := coll.StopRequested(ctx, r.team); !asked {
		return err
	}
	saved := checkpoint{checkpointVersion, r.step, make([]block, r.blocks)}
	for b, p := range r.places {
		if p.owner == r.c.Rank() {
			saved.Blocks[b] = *r.local(b, r.step)
		}
		if err := coll.AllReduce(ctx, r.team, saved.Blocks[b][:], saved.Blocks[b][:], gex.Sum); err != nil {
			return err
		}
	}
	if r.team.Rank() == 0 {
		if err := saved.write(r.file); err != nil {
			return err
		}
		fmt.Printf("stopped after step %d, which is saved in %s\n", r.step, r.file)
	}
	return errStopped
}

// write replaces the file in one step, since the grace period may run out meanwhile.
func (c checkpoint) write(file string) error {
	f, err := os.Create(file + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(c), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}

// resume goes on from the file, if there is one. Only rank 0 reads it, so that no two ranks can see different ones.
func (r *ring) resume(ctx context.Context, steps int) error {
	var saved checkpoint
	if r.team.Rank() != 0 {
		saved.Blocks = make([]block, r.blocks)
	} else {
		// A place that cannot be written must show now, and not when the work is to be saved.
		if err := cmp.Or(os.WriteFile(r.file+".new", nil, 0o600), os.Remove(r.file+".new")); err != nil {
			return err
		}
		switch data, err := os.ReadFile(r.file); {
		case errors.Is(err, os.ErrNotExist):
		case err != nil:
			return err
		case json.Unmarshal(data, &saved) != nil || saved.Version != checkpointVersion || saved.Step < 0:
			return fmt.Errorf("%s is not a checkpoint of version %d", r.file, checkpointVersion)
		case len(saved.Blocks) != r.blocks || saved.Step > steps:
			return fmt.Errorf("%s has step %d of %d ranks: give that many ranks, and at least that many steps", r.file, saved.Step, len(saved.Blocks))
		}
	}
	step := []int{saved.Step}
	if err := coll.Broadcast(ctx, r.team, step, 0); err != nil || step[0] == 0 {
		return err
	}
	if err := coll.Broadcast(ctx, r.team, saved.Blocks, 0); err != nil {
		return err
	}
	r.step = step[0]
	for b := range saved.Blocks {
		*r.local(b, r.step) = saved.Blocks[b]
	}
	return nil
}
