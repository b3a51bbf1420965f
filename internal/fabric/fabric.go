// Package fabric connects a rank to the rest of its job at start-up: it opens the conduits, finds out which ranks
// share memory, and lays out what they share.
//
// Two ranks are neighbours when handing memory from one to the other has worked. Every rank learns every outcome,
// so all agree on who is whose neighbour, and all fail together.
package fabric

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/smp"
	"github.com/gogex/gogex/internal/bell"
	"github.com/gogex/gogex/internal/boot"
	"github.com/gogex/gogex/internal/collective"
	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/group"
	"github.com/gogex/gogex/internal/machine"
	"github.com/gogex/gogex/internal/race"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/settings"
	"github.com/gogex/gogex/internal/wire"
)

// Fabric is one rank's conduits, and what it knows of its place. It implements rma.Neighbours.
type Fabric struct {
	Engine                 engine.Config
	World, Nbrhd           *group.Group
	WorldBoard, NbrhdBoard unsafe.Pointer // nil for a team that uses messages

	smp     *smp.Conduit
	host    *group.Group // the ranks that tried to share memory, by slot
	mapping bool
}

// Offer answers a neighbour that asks about a segment.
type Offer = func(peer int, number uint32, share func(fd int)) (info uint64)

// Connect is collective.
func Connect(ctx context.Context, r boot.Rendezvous, values settings.Values, offer Offer) (*Fabric, error) {
	id := r.Identity()
	shared, err := smp.Listen(smp.Config{
		Rank: id.Rank, Secret: id.Secret, RingSize: values.SMPRingSize, Timeout: values.PeerTimeout, Offer: offer,
	})
	if err != nil {
		return nil, err
	}
	f := &Fabric{World: group.First(id.Size), smp: shared, mapping: !values.RMAOverMessages}
	if err := f.connect(ctx, r, values); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fabric) connect(ctx context.Context, r boot.Rendezvous, values settings.Values) error {
	id := r.Identity()
	own := card{Version: wire.Version, Host: machine.HostID(), CPUs: machine.CPUs(), Mapping: f.mapping}
	cards, err := exchange(ctx, r, "card", own)
	if err != nil {
		return err
	}
	var hostRanks []int
	for rank, c := range cards {
		if err := own.agrees(c, id.Rank, rank); err != nil {
			return err
		}
		if c.Host == own.Host {
			hostRanks = append(hostRanks, rank)
		}
	}
	if len(hostRanks) != id.Size {
		return fmt.Errorf("only %d of the job's %d ranks can share memory with this one: "+
			"the smp conduit needs one host, user and network namespace", len(hostRanks), id.Size)
	}
	f.host = group.Of(hostRanks)

	var failure string
	attachErr := f.smp.Attach(f.host, f.boardOffset(2))
	if attachErr != nil {
		failure = attachErr.Error()
	}
	failures, err := exchange(ctx, r, "attached", failure)
	if err != nil || attachErr != nil {
		return errors.Join(attachErr, err)
	}
	for rank, failure := range failures {
		if failure != "" {
			return fmt.Errorf("on rank %d: %s", rank, failure)
		}
	}
	f.Nbrhd = f.host
	if f.mapping {
		f.WorldBoard = unsafe.Add(f.smp.Commons(), f.boardOffset(0))
		f.NbrhdBoard = unsafe.Add(f.smp.Commons(), f.boardOffset(1))
	}
	job := sha256.Sum256(id.Secret[:])
	f.Engine = engine.Config{
		Rank: id.Rank, Size: id.Size,
		Conduits:    []conduit.Conduit{f.smp},
		Route:       func(int) conduit.Conduit { return f.smp },
		Bell:        f.bell(id.Rank),
		Race:        race.NewDomain(id.SharedProcess, binary.LittleEndian.Uint64(job[:])),
		PeerTimeout: values.PeerTimeout,
		Crowding:    engine.Crowding{RanksPerCPU: ranksPerCPU(own, cards), Seat: id.LocalRank, SharedProcess: id.SharedProcess},
	}
	return nil
}

// boardOffset places a board in the smp conduit's commons:
//
//	| a bell for each rank | the world's board | the nbrhd's board |
func (f *Fabric) boardOffset(index int) int {
	return raw.RoundUp(f.host.Size()*bell.Size, 4096) + index*collective.BoardSize(f.host.Size())
}

func (f *Fabric) bell(rank int) *bell.Bell {
	slot, _ := f.host.RankOf(rank)
	return (*bell.Bell)(unsafe.Add(f.smp.Commons(), slot*bell.Size))
}

// Bell returns the bell of a rank whose memory this one may map, or nil.
func (f *Fabric) Bell(rank int) *bell.Bell {
	if _, ok := f.Nbrhd.RankOf(rank); !ok || !f.mapping {
		return nil
	}
	return f.bell(rank)
}

// Fetch asks such a rank about one of its segments.
func (f *Fabric) Fetch(rank int, number uint32) (info uint64, fd int, err error) {
	return f.smp.Fetch(rank, number)
}

// Close closes the conduits. The engine has stopped.
func (f *Fabric) Close() error { return f.smp.Close() }

// ranksPerCPU returns how many of the job's ranks compete for each CPU that this one may use, rounded up. A rank
// counts in proportion to how many of its CPUs are among them.
func ranksPerCPU(own card, cards []card) int {
	usable := map[int]bool{}
	for _, cpu := range own.CPUs {
		usable[cpu] = true
	}
	var rivals, ranks float64
	for _, c := range cards {
		if kernel(c.Host) != kernel(own.Host) {
			continue
		}
		ranks++
		for _, cpu := range c.CPUs {
			if usable[cpu] {
				rivals += 1 / float64(len(c.CPUs))
			}
		}
	}
	load := rivals / float64(len(own.CPUs))
	if quota := machine.CPUQuota(); quota > 0 {
		load = max(load, ranks/quota)
	}
	return max(int(math.Ceil(load-1e-6)), 1)
}
