package fabric

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/sys/machine"
)

// card is what each rank tells all the others. It is a map on the wire, so that any version can read Version.
type card struct {
	Version int             `msgpack:"v"`
	Host    machine.Host    `msgpack:"h"`
	CPUs    []int           `msgpack:"c"`
	Conduit string          `msgpack:"n"`
	Encrypt bool            `msgpack:"e"`
	NoClear bool            `msgpack:"s"` // so only conduits that encrypt
	Mapping bool            `msgpack:"m"`
	Process machine.Process `msgpack:"p"`

	Candidates []string `msgpack:"t"` // the conduits that it would try
	Present    []bool   `msgpack:"f"` // of each, whether its Probe passed
	Shared     []byte   `msgpack:"d"` // the first one's card
}

func (c card) agrees(other card, rank, otherRank int) error {
	switch {
	case other.Version != c.Version:
		return fmt.Errorf("rank %d has wire version %d and rank %d has %d: build every rank with one release of gogex",
			rank, c.Version, otherRank, other.Version)
	case other.Conduit != c.Conduit:
		return fmt.Errorf("ranks %d and %d differ in GEX_CONDUIT: %s and %s", rank, otherRank, c.Conduit, other.Conduit)
	case !slices.Equal(other.Candidates, c.Candidates) || len(other.Present) != len(c.Present):
		return fmt.Errorf("rank %d has the conduits %v and rank %d has %v: import the same ones in every program of the job",
			rank, c.Candidates, otherRank, other.Candidates)
	case other.Encrypt != c.Encrypt || other.NoClear != c.NoClear:
		return fmt.Errorf("ranks %d and %d differ in GEX_UDP_ENCRYPT", rank, otherRank)
	case other.Mapping != c.Mapping:
		return fmt.Errorf("ranks %d and %d differ in GEX_RMA_OVER_MESSAGES", rank, otherRank)
	}
	return nil
}

// exchange gives every rank each one's value.
func exchange[T any](ctx context.Context, r bootstrap.Client, key string, own T) ([]T, error) {
	encoded, err := msgpack.Marshal(own)
	if err == nil {
		err = r.Put(key, encoded)
	}
	if err == nil {
		err = r.Fence(ctx)
	}
	if err != nil {
		return nil, err
	}
	values := make([]T, r.Identity().Size)
	for rank := range values {
		if encoded, err = r.Get(rank, key); err == nil {
			err = msgpack.Unmarshal(encoded, &values[rank])
		}
		if err != nil {
			return nil, fmt.Errorf("reading rank %d's %s: %w", rank, key, err)
		}
	}
	return values, nil
}

// crowding counts ranks by kernel, as containers on one machine look like hosts but share its CPUs.
func crowding(id bootstrap.Identity, cards []card) engine.Crowding {
	own, seat := cards[id.Rank], 0
	for _, c := range cards[:id.Rank] {
		if c.Host.Kernel() == own.Host.Kernel() {
			seat++
		}
	}
	return engine.Crowding{RanksPerCPU: max(int(math.Ceil(load(own, cards)-rounding)), 1), Seat: seat, SharedProcess: id.SharedProcess}
}

// rounding is more than the error in a load.
const rounding = 1e-6

// load returns how many of the job's ranks compete for each CPU that this one may use. A rank
// counts in proportion to how many of its CPUs are among them.
func load(own card, cards []card) float64 {
	usable := map[int]bool{}
	for _, cpu := range own.CPUs {
		usable[cpu] = true
	}
	var rivals, ranks float64
	for _, c := range cards {
		if c.Host.Kernel() != own.Host.Kernel() {
			continue
		}
		if c.Host == own.Host { // others have quotas of their own
			ranks++
		}
		for _, cpu := range c.CPUs {
			if usable[cpu] {
				rivals += 1 / float64(len(c.CPUs))
			}
		}
	}
	each := rivals / float64(len(own.CPUs))
	if quota := machine.CPUQuota(); quota > 0 {
		each = max(each, ranks/quota)
	}
	return each
}
