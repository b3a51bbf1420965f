package main

import (
	"fmt"
	"slices"
)

type headline struct{ row, label string }

// headlines chooses the rows, by their names in bench/peers. The choice does not depend on the figures, so that a loss
// is drawn as surely as a win.
var headlines = []struct {
	title string
	rows  []headline
}{
	{"One host", []headline{
		{"am", "Active-message round trip"},
		{"msg", "Tagged ping-pong, 8 bytes"},
		{"msg-1m", "Tagged ping-pong, 1 MiB"},
		{"put", "Put, 8 bytes"},
		{"put-1m", "Put, 1 MiB"},
		{"accumulate", "Accumulate, 1 MiB"},
		{"barrier", "Barrier"},
		{"allreduce", "Allreduce, 8 bytes"},
		{"allreduce-1m-slices", "Allreduce, 1 MiB"},
		{"start", "Start and end 64 ranks"},
	}},
	{"Two hosts, both in clear", []headline{
		{"net-am", "Round trip"},
		{"net-am-loss", "Round trip at 1 % loss"},
		{"net-put", "Flood of 8-byte puts"},
		{"net-put-1m", "Flood of 1 MiB puts"},
		{"net-allreduce-16m", "Allreduce, 16 MiB"},
	}},
	{"Two hosts, gogex encrypted (default)", []headline{
		{"net-am-encrypted", "Round trip"},
		{"net-put-encrypted", "Flood of 8-byte puts"},
		{"net-put-1m-encrypted", "Flood of 1 MiB puts"},
		{"net-allreduce-16m-encrypted", "Allreduce, 16 MiB"},
	}},
	{"Collectives, geometric mean", []headline{{meanName(2), "2 ranks"}, {meanName(8), "8 ranks"}}},
	{"Programs, on 2 ranks", []headline{
		{"randomaccess", "HPCC RandomAccess"},
		{"stencil", "PRK Stencil"},
		{"is", "NAS IS"},
		{"kmer", "Counting k-mers"},
	}},
}

// maxSpeedup bounds a ratio either way, and so the number of ticks on the axis.
const maxSpeedup = 1e6

type bar struct {
	label, peer, file string
	speedup           float64 // how many times as fast gogex is
}

type group struct {
	title string
	bars  []bar
}

func meanName(ranks int) string { return fmt.Sprintf("the mean on %d ranks", ranks) }

// addBars adds a bar for each headline that has a peer, under its row's name.
func (r report) addBars(found map[string]bar, file string) error {
	add := func(name, peer string, speedup float64) error {
		isHeadline := false
		for _, g := range headlines {
			isHeadline = isHeadline || slices.ContainsFunc(g.rows, func(h headline) bool { return h.row == name })
		}
		switch earlier, twice := found[name]; {
		case !isHeadline:
		case twice:
			return fmt.Errorf("%s is also in %s: give each row once", name, earlier.file)
		case !(speedup >= 1/maxSpeedup && speedup <= maxSpeedup):
			return fmt.Errorf("%s is %v times as fast as %s, which cannot be drawn: measure it again", name, speedup, peer)
		default:
			found[name] = bar{peer: peer, file: file, speedup: speedup}
		}
		return nil
	}
	for _, row := range r.Rows {
		if peer, speedup, ok := row.againstBestPeer(); ok {
			if err := add(row.Name, peer, speedup); err != nil {
				return err
			}
		}
	}
	for _, m := range r.Means {
		if err := add(meanName(m.Ranks), "Open MPI", 1/m.Ratio); err != nil {
			return err
		}
	}
	return nil
}

// againstBestPeer takes the peer with the best median, as the tables of bench/peers do.
func (r row) againstBestPeer() (peer string, speedup float64, ok bool) {
	var best series
	for _, s := range r.Series {
		// A program's rival is its baseline, but another row's is a floor, or gogex itself.
		if s.Side == "gogex" || s.Side == "floor" || s.Side == "baseline" && !r.Program {
			continue
		}
		if !ok || r.AtLeast && s.Median > best.Median || !r.AtLeast && s.Median < best.Median {
			best, ok = s, true
		}
	}
	peer = best.Name
	if best.Side == "GASNet" || best.Side == "Open MPI" {
		peer = best.Side // their names have versions and flags
	}
	if r.AtLeast {
		return peer, best.Ratio, ok
	}
	return peer, 1 / best.Ratio, ok
}

// arrange puts the bars in the order of the headlines, and leaves out what was not measured.
func arrange(found map[string]bar) (groups []group) {
	for _, table := range headlines {
		g := group{title: table.title}
		for _, h := range table.rows {
			if b, ok := found[h.row]; ok {
				b.label = h.label
				g.bars = append(g.bars, b)
			}
		}
		if g.bars != nil {
			groups = append(groups, g)
		}
	}
	return groups
}
