// Package fabric connects a rank to the rest of its job at start-up: it opens the registered conduits, picks one for
// each peer, and lays out the memory that neighbours share. It knows the conduits only through package conduit.
//
// Two ranks are neighbours when handing memory from one to the other has worked. Every rank learns every outcome,
// so all agree on who is whose neighbour, both ends of a pair pick the same conduit, and all fail together.
package fabric

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/shm"
)

// Fabric is one rank's conduits, and what it knows of its place. It implements rma.Neighbours and
// collective.Neighbours.
type Fabric struct {
	Engine       engine.Config
	World, Nbrhd *group.Group

	values settings.Values
	rank   int
	log    *slog.Logger
	warned atomic.Bool // of a segment that is not registered

	candidates []*candidate // in order of preference, from the one over shared memory
	routes     []*candidate // by rank
	rdma       *candidate   // nil, or the one with which segments are registered

	shared    conduit.SharedMemory
	commons   []byte
	leaders   []int32                 // by rank, the first of its neighbours
	host      *group.Group            // the ranks that tried to share memory, by slot
	processes map[int]machine.Process // of the neighbours

	sharing sync.Mutex
	teams   map[uint64]*shm.Region // of the teams that are being made
}

// Offer answers a neighbour that asks about a segment.
type Offer = func(peer int, number uint32, share func(fd int)) (info uint64, note []byte)

// Connect is collective.
func Connect(ctx context.Context, r bootstrap.Client, values settings.Values, offer Offer, log *slog.Logger) (_ *Fabric, err error) {
	id := r.Identity()
	f := &Fabric{World: group.First(id.Size), values: values, rank: id.Rank, log: log, teams: map[uint64]*shm.Region{}}
	if f.candidates, err = candidates(values.Conduit); err != nil {
		return nil, err
	}
	if err := f.openShared(id, offer); err != nil {
		return nil, err
	}
	if err := f.connect(ctx, r); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fabric) connect(ctx context.Context, r bootstrap.Client) error {
	defer r.Forget()
	id := r.Identity()
	own := card{
		Version: wire.Version, Host: machine.HostID(), CPUs: machine.CPUs(), Process: machine.Self(),
		Conduit: f.values.Conduit, Mapping: !f.values.RMAOverMessages, Encrypt: !f.values.UDPNoEncrypt, NoClear: f.values.UDPEncrypt,
		Shared: f.shared.Card(),
	}
	for _, c := range f.candidates {
		if c.Probe != nil && !f.asked(c) {
			c.whyNot = c.Probe()
		}
		own.Candidates, own.Present = append(own.Candidates, c.Name), append(own.Present, c.whyNot == nil)
	}
	cards, err := exchange(ctx, r, "card", own)
	if err != nil {
		return err
	}
	for rank, c := range cards {
		if err := own.agrees(c, id.Rank, rank); err != nil {
			return err
		}
	}
	if err := f.findNeighbours(ctx, r, cards); err != nil {
		return err
	}
	job := sha256.Sum256(id.Secret[:])
	f.Engine = engine.Config{
		Rank: id.Rank, Size: id.Size,
		Route:       func(rank int) conduit.Conduit { return f.routes[rank].end },
		RDMA:        f.rdmaTo,
		Doorbell:    f.doorbell(id.Rank),
		Race:        race.NewDomain(id.SharedProcess, binary.LittleEndian.Uint64(job[:])),
		PeerTimeout: f.values.PeerTimeout,
		Crowding:    crowding(id, cards),
	}
	if err := f.selectConduits(ctx, r, cards); err != nil {
		return err
	}
	f.warnOfUnusable(cards)
	for _, c := range f.candidates {
		if c.end != nil {
			f.Engine.Conduits = append(f.Engine.Conduits, c.end)
		}
		if _, can := c.end.(conduit.RDMA); can && f.rdma == nil && own.Mapping {
			f.rdma = c
		}
	}
	if f.values.Verbose || f.log.Enabled(ctx, slog.LevelInfo) {
		f.tellRoutes()
	}
	return nil
}

// Close closes the conduits. The engine has stopped.
func (f *Fabric) Close() (err error) {
	for _, c := range f.candidates {
		if c.end != nil {
			err = errors.Join(err, c.end.Close())
		}
	}
	return err
}

// InProcess connects the n ranks of a job that has only conduits, in order to try those out.
func InProcess(ctx context.Context, n int, values settings.Values) ([]*Fabric, error) {
	ranks, err := server.InProcess(n)
	if err != nil {
		return nil, err
	}
	fabrics := make([]*Fabric, n)
	err = errs.Cause(errs.AtOnce(n, func(i int) (err error) {
		if fabrics[i], err = Connect(ctx, ranks[i], values, nil, slog.New(slog.DiscardHandler)); err != nil {
			ranks[i].Leave(err)
		}
		return err
	}))
	if err == nil {
		return fabrics, nil
	}
	for _, f := range fabrics {
		if f != nil {
			_ = f.Close() // the failure to start is the one to report
		}
	}
	return nil, err
}
