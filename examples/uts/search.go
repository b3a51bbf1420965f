package main

import (
	"context"
	"errors"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/rpc"
)

// spare is how many unsearched nodes a rank must have before it lets a thief take half.
const spare = 16

type none = struct{}

type counts struct{ nodes, leaves, depth, steals int }

func (c *counts) add(other counts) {
	*c = counts{c.nodes + other.nodes, c.leaves + other.leaves, max(c.depth, other.depth), c.steals + other.steals}
}

// A searcher steals along lifelines. A rank that runs out of work asks the ranks 1, 2, 4 and so on after it. Its request
// stays with each victim until that has work to spare, so an idle rank sends nothing, and Quiesce finds the end.
type searcher struct {
	tree
	team    *gex.Team
	search  *rpc.Func[[]node, none]
	steal   *rpc.Func[none, none]
	thieves chan int

	mu     sync.Mutex
	active int          // calls of search
	asked  map[int]bool // the victims that have a request of this rank's
	counts
}

// count is collective. It returns what this rank has found.
func count(ctx context.Context, team *gex.Team, t tree) (_ counts, err error) {
	s := &searcher{tree: t, team: team, thieves: make(chan int, team.Size()), asked: map[int]bool{}}
	if s.search, err = rpc.Register(ctx, team, "search", s.onSearch); err != nil {
		return counts{}, err
	}
	if s.steal, err = rpc.Register(ctx, team, "steal", s.onSteal); err != nil {
		return counts{}, err
	}
	var stack []node
	if team.Rank() == 0 {
		stack = append(stack, t.root())
	}
	err = errors.Join(s.search.Post(ctx, team.Rank(), stack), s.search.Quiesce(ctx), s.steal.Close(ctx), s.search.Close(ctx))
	return s.counts, err
}

func (s *searcher) onSteal(_ context.Context, thief int, _ none) (none, error) {
	s.thieves <- thief
	return none{}, nil
}

// onSearch searches below some nodes, depth first.
func (s *searcher) onSearch(ctx context.Context, victim int, stack []node) (_ none, err error) {
	s.mu.Lock()
	s.active, s.asked[victim] = s.active+1, false
	s.mu.Unlock()

	var found counts
	for len(stack) > 0 && err == nil {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		children := s.children(n)
		for i := range children {
			stack = append(stack, n.child(i))
		}
		found.add(counts{nodes: 1, leaves: 1 - min(children, 1), depth: int(n.Depth)})
		if half := len(stack) / 2; len(stack) >= spare {
			select {
			case thief := <-s.thieves:
				err = s.search.Post(ctx, thief, stack[:half])
				stack, found.steals = stack[half:], found.steals+1
			default:
			}
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(found)
	s.active--
	for step := 1; step < s.team.Size() && s.active == 0 && err == nil; step *= 2 {
		if victim := (s.team.Rank() + step) % s.team.Size(); !s.asked[victim] {
			s.asked[victim], err = true, s.steal.Post(ctx, victim, none{})
		}
	}
	return none{}, err
}
