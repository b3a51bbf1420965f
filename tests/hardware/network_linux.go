package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

const (
	// The ranks of a network's case. Two on each of two hosts show how a host's ranks share its adapters.
	defaultNetworkRanks, maxNetworkRanks = 4, 16
	// bulkBytes hides the latency of the fastest links, and takes a third of a second at 100 Mbit/s.
	bulkBytes = 4 << 20
	// pairLimit is enough for one pair on such a link.
	pairLimit = 4 * time.Second
)

// A pair is what one rank found of its way to another.
type pair struct {
	From        int     `json:"from"`
	To          int     `json:"to"`
	FromHost    string  `json:"from_host"`
	ToHost      string  `json:"to_host"`
	Conduit     string  `json:"conduit"`
	Link        string  `json:"link,omitempty"`
	Memory      string  `json:"memory"` // the kind of From
	RDMA        bool    `json:"rdma"`
	RoundTripNs float64 `json:"round_trip_ns"`
	Bytes       int     `json:"bytes"` // of a put or a get
	PutGBPerSec float64 `json:"put_gb_per_s"`
	GetGBPerSec float64 `json:"get_gb_per_s"`
}

func (p pair) String() string {
	way := p.Conduit
	if p.Link != "" {
		way += " on " + p.Link
	}
	if p.RDMA {
		way += ", with RDMA"
	}
	return fmt.Sprintf("%d on %s to %d on %s: round trip %8.2f µs, put %7.3f GB/s, get %7.3f GB/s, by %s",
		p.From, p.FromHost, p.To, p.ToHost, p.RoundTripNs/1e3, p.PutGBPerSec, p.GetGBPerSec, way)
}

// networkTrials returns a case for auto and for each conduit that can leave a host.
func networkTrials(onDevice bool) (list []trial) {
	names := []string{"auto"}
	for _, p := range conduit.Providers() {
		if p.Open != nil {
			names = append(names, p.Name)
		}
	}
	for _, name := range names {
		t := trial{name: "network/" + name, limit: 20 * time.Second, body: timePairs, conduit: name, onHost: !onDevice}
		if t.settings = map[string]string{"GEX_CONDUIT": name}; onDevice {
			t.name += "/device"
		}
		list = append(list, t)
	}
	return list
}

// timePairs times each rank's way to each other, one pair at a time.
func timePairs(ctx context.Context, w *worker) {
	if w.LocalSize() == w.Size() {
		check(errors.New("the names of the hosts all lead to one machine"))
	}
	const n = bulkBytes / 4
	const own, put, got = 0, n, 2 * n // where each rank's blocks start
	array := must(gex.Alloc[float32](ctx, w.World(), w.kind, 3*n))
	block := func(start int) mk.Buf[float32] { return array.Buf().Slice(start, start+n) }
	dataOf := func(rank int) []float32 { return numbers(to[float32], n, rank, 0) }
	check(mk.Copy(block(own), mk.Of(dataOf(w.Rank()))))
	hosts := w.hostNames(ctx)
	for from := range w.Size() {
		for to := range w.Size() {
			if from == to {
				continue
			}
			p := pair{From: from, To: to, FromHost: hosts[from], ToHost: hosts[to], Memory: w.kind.String(), Bytes: bulkBytes}
			during(fmt.Sprintf("from rank %d on %s to rank %d on %s", from, p.FromHost, to, p.ToHost), func() {
				check(w.World().Barrier(ctx))
				if w.Rank() == from {
					w.step("transfers with rank %d on %s", to, p.ToHost)
					copies := func(dst, src gex.Ptr[float32], count int) (nsPerOp float64) {
						return median(func() error { return gex.Copy(w.Client, dst, src, count) })
					}
					theirs := dataOf(to)
					p.RoundTripNs = copies(array.At(from, got), array.At(to, own), 2)
					check(holds(block(got), theirs[:2]))
					before := w.Stats().RDMA.Bytes
					p.PutGBPerSec = bulkBytes / copies(array.At(to, put), array.At(from, own), n)
					p.GetGBPerSec = bulkBytes / copies(array.At(from, got), array.At(to, own), n)
					check(holds(block(got), theirs))
					route := must(w.Route(to)) // only now, since traffic may change the link
					p.Conduit, p.Link, p.RDMA = route.Conduit, route.Link, w.Stats().RDMA.Bytes-before >= bulkBytes
				}
				if check(w.World().Barrier(ctx)); w.Rank() == to {
					check(holds(block(put), dataOf(from)))
				}
				if check(w.World().Barrier(ctx)); w.Rank() == from { // so no figure is told for wrong data
					message{Pair: &p}.send()
				}
			})
		}
	}
	check(array.Close(ctx))
}

// hostNames returns each rank's. It is collective.
func (w *worker) hostNames(ctx context.Context) (names []string) {
	const longest = 64 // in Linux
	own, all := make([]byte, longest), make([]byte, longest*w.Size())
	copy(own, must(os.Hostname()))
	check(coll.AllGather(ctx, w.World(), all, own))
	for name := range slices.Chunk(all, longest) {
		names = append(names, strings.TrimRight(string(name), "\x00"))
	}
	return names
}
