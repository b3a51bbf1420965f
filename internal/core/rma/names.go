package rma

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
)

// What a package that is built on gex needs of a batch: a way in, and names for its operations in a stall report.

// BatchOf takes a *gex.Batch, whose first field it returns.
func BatchOf[B any](b *B) *Batch { return (*Batch)(unsafe.Pointer(b)) }

// AddrOf takes a gex.Ptr, which has the layout of its address.
func AddrOf[P any](p P) Addr { return *(*Addr)(unsafe.Pointer(&p)) }

// A Namer turns the numbers that were given to [Batch.Name] into words.
type Namer interface{ Name(numbers []int) string }

// A name is the first that a batch has been given for a rank.
type name struct {
	what    Namer // nil if there is none
	numbers []int
	others  int
}

// maxNames is how many a stall report shows.
const maxNames = 3

// Name says what the operations that have just been added for a rank are. It does not keep numbers.
func (b *Batch) Name(rank int, what Namer, numbers ...int) {
	if d := &b.devices; !d.following && len(d.bundles) == 0 && (rank >= len(b.targets) || !b.targets[rank].touched) {
		return // they are done
	}
	t := b.target(rank)
	if t.name == nil {
		t.name = new(name)
	}
	if b.named = true; t.name.what != nil {
		t.name.others++
		return
	}
	*t.name = name{what, append(t.name.numbers[:0], numbers...), 0}
}

// about describes a wait for the batch by the names for the ranks that are late, or by all if none is known to be.
func (b *Batch) about() (about engine.About) {
	named := slices.DeleteFunc(slices.Clone(b.touched), func(rank int) bool {
		n := b.targets[rank].name
		return n == nil || n.what == nil
	})
	about.Late = slices.DeleteFunc(b.Table.Engine.Owing(), func(rank int) bool { return !b.targets[rank].touched })
	if late := slices.DeleteFunc(slices.Clone(named), func(rank int) bool { return !slices.Contains(about.Late, rank) }); len(late) > 0 {
		named = late
	}
	var shown []string
	others := 0
	for _, rank := range named {
		n := b.targets[rank].name
		if others += n.others; len(shown) < maxNames {
			shown = append(shown, n.what.Name(n.numbers))
		} else {
			others++
		}
	}
	if about.Call = strings.Join(shown, "; "); others > 0 {
		about.Call += fmt.Sprintf("; and %d more", others)
	}
	return about
}
