package rma

import (
	"slices"

	"github.com/gogex/gogex/internal/core/engine"
)

// NamedEvent is Event for a batch whose operations all have one name, which a long wait for the result then shows.
func (b *Batch) NamedEvent() engine.Event {
	if !b.named {
		return b.Event()
	}
	e, ranks := b.Table.Engine, slices.Clone(b.touched)
	n := *b.targets[ranks[slices.IndexFunc(ranks, func(rank int) bool {
		return b.targets[rank].name != nil && b.targets[rank].name.what != nil
	})]].name
	n.numbers = slices.Clone(n.numbers)
	about := func() engine.About {
		late := slices.DeleteFunc(e.Owing(), func(rank int) bool { return !slices.Contains(ranks, rank) })
		return engine.About{Call: n.what.Name(n.numbers), Late: late}
	}
	if len(b.events()) == 0 && len(b.devices.bundles) == 0 { // its messages are all there is
		b.operation().Describe(about)
		return b.Event()
	}
	all, op := b.Event(), e.NewOp()
	op.Describe(about)
	named := e.Watch(op)
	go func() { op.Done(wait(all)) }()
	return named
}
