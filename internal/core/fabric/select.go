package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/core/errs"
)

// TryAuto begins the advice that ends the error of a named conduit which cannot open.
const TryAuto = "; with the conduit at auto, the job would try another"

// selectConduits tries the candidates in order, until one of them alone joins the whole job. All ranks agree on when
// that is, so a job on one host opens no port.
func (f *Fabric) selectConduits(ctx context.Context, r bootstrap.Client, cards []card) (err error) {
	id, networks := r.Identity(), f.leaders
	elsewhere := func(c card) bool { return c.Host.Network() != cards[f.rank].Host.Network() }
	for i := 1; i < len(f.candidates); i++ {
		c := f.candidates[i]
		job := f.job(c, id)
		switch {
		case !job.Named && networks[0] >= 0 && slices.Min(networks) == slices.Max(networks):
			return nil
		case f.values.UDPEncrypt && !c.Encrypts:
			if c.whyNot = fmt.Errorf("GEX_UDP_ENCRYPT is set, and %s does not encrypt", c.Name); job.Named {
				return fmt.Errorf("%w: unset it, or leave the conduit at auto", c.whyNot)
			}
		case id.Size == 1 && c.Probe == nil: // it would carry nothing, and has no hardware whose absence should show
		case job.Named || slices.ContainsFunc(cards, func(c card) bool { return c.Present[i] }):
			job.Peers, job.Crowded = f.routedBy(nil), f.Engine.Crowding.RanksPerCPU > 1
			job.CPUs = int(1/load(cards[f.rank], cards) + rounding)
			job.OneHost = id.LocalSize == id.Size && !slices.ContainsFunc(cards, elsewhere)
			if networks, err = f.try(ctx, r, c, job); err != nil {
				return err
			}
			if unused := c.end; unused != nil && !job.Named && !slices.Contains(f.routes, c) {
				c.end = nil
				if err := unused.Close(); err != nil {
					return err
				}
			}
		}
	}
	if left := f.routedBy(nil); left != nil {
		return fmt.Errorf("no conduit reaches %s: %s", errs.Ranks(left), passedOver(f.candidates))
	}
	return nil
}

// try opens and connects a candidate, and routes by it the peers that it reaches. It returns every rank's network, or
// nil for the last candidate. A rank that cannot use it takes part all the same, unless there is none to fall back on.
func (f *Fabric) try(ctx context.Context, r bootstrap.Client, c *candidate, job *conduit.Job) (networks []int32, err error) {
	last := c == f.candidates[len(f.candidates)-1]
	addresses, err := f.open(ctx, r, c, job, last)
	if err != nil {
		return nil, err
	}
	var reached []int
	if c.end != nil {
		if c.whyNot = c.end.Connect(ctx, addresses); c.whyNot == nil {
			reached = f.reached(c, addresses)
		} else if last {
			return nil, c.whyNot
		}
	}
	if _, waits := c.end.(conduit.Starter); waits || !last {
		return f.claim(ctx, r, c, reached)
	}
	for _, rank := range reached { // a rank that disagrees fails the job, which saves a fence
		f.routes[rank] = cmp.Or(f.routes[rank], c)
	}
	return nil, nil
}

// open opens a candidate and takes it through its rounds. It returns every rank's last card.
func (f *Fabric) open(ctx context.Context, r bootstrap.Client, c *candidate, job *conduit.Job, last bool) ([][]byte, error) {
	var own []byte
	end, err := c.Open(job)
	if c.whyNot = err; err == nil {
		c.end, own = end, end.Card()
	}
	for round := 0; ; round++ {
		switch {
		case c.whyNot == nil:
		case f.asked(c) && !errors.Is(c.whyNot, conduit.ErrUnusable): // under auto too
			return nil, c.whyNot
		case job.Named:
			return nil, fmt.Errorf("%w%s", c.whyNot, TryAuto)
		case last:
			return nil, c.whyNot
		}
		cards, err := exchange(ctx, r, fmt.Sprint("address", slices.Index(f.candidates, c), ".", round), own)
		if err != nil || round >= c.Rounds {
			return cards, err
		}
		if c.end == nil {
			continue
		}
		negotiator, can := c.end.(conduit.Negotiator)
		if !can {
			return nil, fmt.Errorf("the conduit %s has Rounds, but its endpoint is no conduit.Negotiator", c.Name)
		}
		if own, c.whyNot = negotiator.Negotiate(ctx, cards); c.whyNot != nil {
			c.end, own = nil, nil
			if err := end.Close(); err != nil {
				return nil, errors.Join(c.whyNot, err)
			}
		}
	}
}

// reached asks a connected candidate about each rank, and returns those that it reaches, this one among them.
func (f *Fabric) reached(c *candidate, addresses [][]byte) (ranks []int) {
	for rank, address := range addresses {
		switch err := c.end.Reaches(rank); {
		case rank == f.rank || err == nil && len(address) > 0:
			ranks = append(ranks, rank)
		case f.routes[rank] != nil:
		case c.whyNot == nil || errors.Is(err, conduit.ErrUnusable) && !errors.Is(c.whyNot, conduit.ErrUnusable):
			c.whyNot = err
		}
	}
	return ranks
}

// claim has every rank name its network on a candidate by the lowest rank that it reaches, or -1. The ranks that name
// this one's, and have no route yet, get that candidate.
func (f *Fabric) claim(ctx context.Context, r bootstrap.Client, c *candidate, reached []int) ([]int32, error) {
	own := standing{Network: -1, Unusable: errors.Is(c.whyNot, conduit.ErrUnusable)}
	if len(reached) > 0 {
		own.Network = int32(reached[0])
	}
	_, rdma := c.end.(conduit.RDMA)
	own.Direct = rdma || c == f.candidates[0]
	var err error
	if c.standings, err = exchange(ctx, r, fmt.Sprint("network", slices.Index(f.candidates, c)), own); err != nil {
		return nil, err
	}
	networks := make([]int32, len(c.standings))
	for rank, other := range c.standings {
		switch networks[rank] = other.Network; {
		case f.routes[rank] != nil:
		case other.Network == own.Network && own.Network >= 0:
			f.routes[rank] = c
		case c.whyNot == nil:
			c.whyNot = fmt.Errorf("rank %d cannot use %s", rank, c.Name)
		}
	}
	if starter, waits := c.end.(conduit.Starter); waits && own.Network >= 0 {
		starter.Start()
	}
	return networks, nil
}

// routedBy returns the other ranks whose route is c, which may be nil.
func (f *Fabric) routedBy(c *candidate) (ranks []int) {
	for rank, route := range f.routes {
		if route == c && rank != f.rank {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// passedOver says why some candidates did not do.
func passedOver(candidates []*candidate) string {
	var reasons []string
	for _, c := range candidates {
		if c.whyNot != nil {
			reasons = append(reasons, strings.ReplaceAll(c.whyNot.Error(), "\n", "; "))
		}
	}
	return strings.Join(reasons, ", and ")
}

// Name returns that of the conduit which leads to a rank.
func (f *Fabric) Name(rank int) string { return f.routes[rank].Name }

// Link names the adapter or interface which leads to a rank, if its conduit can.
func (f *Fabric) Link(rank int) string {
	if linker, ok := f.routes[rank].end.(conduit.Linker); ok {
		return linker.Link(rank)
	}
	return ""
}

// tellRoutes says which conduit leads to each rank, and why.
func (f *Fabric) tellRoutes() {
	for i, c := range f.candidates {
		ranks, why := f.routedBy(c), cmp.Or(passedOver(f.candidates[:i]), "they share memory")
		if ranks == nil {
			continue
		}
		if f.values.Conduit != auto {
			why = "GEX_CONDUIT is " + f.values.Conduit
		}
		for len(ranks) > 0 {
			name, link := c.Name, f.Link(ranks[0])
			if link != "" {
				name += " on " + link
			}
			alike, others := ranks[:1:1], []int(nil)
			for _, rank := range ranks[1:] {
				if f.Link(rank) == link {
					alike = append(alike, rank)
				} else {
					others = append(others, rank)
				}
			}
			f.log.Info("route", "peers", errs.Ranks(alike), "conduit", name, "why", why)
			if f.values.Verbose {
				fmt.Fprintf(os.Stderr, "gex: rank %d reaches %s by %s: %s\n", f.rank, errs.Ranks(alike), name, why)
			}
			ranks = others
		}
	}
}

// RDMA returns the conduit with which segments are registered, or nil.
func (f *Fabric) RDMA() (rdma conduit.RDMA) {
	if f.rdma != nil {
		rdma, _ = f.rdma.end.(conduit.RDMA)
	}
	return rdma
}

// rdmaTo returns that conduit if it leads to a rank. A segment's keys would mean nothing to any other.
func (f *Fabric) rdmaTo(rank int) conduit.RDMA {
	if f.routes[rank] != f.rdma {
		return nil
	}
	return f.RDMA()
}

// Unregistered logs a segment that RDMA will not reach. Only the first is a warning.
func (f *Fabric) Unregistered(bytes int, why error) {
	first, level := !f.warned.Swap(true), slog.LevelDebug
	if first {
		level = slog.LevelWarn
	}
	f.log.Log(context.Background(), level, "segment not registered for RDMA", "bytes", bytes, "cause", why)
	if f.values.Verbose && first {
		fmt.Fprintf(os.Stderr, "gex: rank %d: a segment of %d bytes is reached over messages, not RDMA: %v\n", f.rank, bytes, why)
	}
}
