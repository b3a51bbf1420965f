//go:build linux

package careless

import (
	"math"
	"slices"
)

// checkAccess is the model of global memory.
func (m *model) checkAccess(c *call) {
	for _, at := range []cell{c.Reads, c.Writes, c.Counts, c.Adds} {
		if at.Part != "" && m.any(func(o *call) bool { return o.Frees == at.Part && o.Name != free && o.done() < c.Begin }) {
			m.wrong(c, "%s had been closed", at.Part)
			return
		}
	}
	if c.Reads.Part != "" && c.Writes.Part == "" {
		want, known := m.contents(c)
		if known {
			m.checked++
		}
		switch {
		case c.Got == untouched:
			m.wrong(c, "its buffer had not been filled")
		case c.Columns != [2]int{}:
			if known && c.Got != digest(columns(pattern(want, m.words), c.Columns)) {
				m.wrong(c, "columns %v are not the data of #%d (#0 is zeros)", c.Columns, want)
			}
		case known && c.Got == torn:
			m.wrong(c, "it read a mixture, and not the data of #%d", want)
		case known && c.Got != want:
			m.wrong(c, "it read the data of #%d, and not of #%d (#0 is zeros)", c.Got, want)
		}
	}
	if c.Counts.Part != "" && !m.freed(c.Counts, c.End) {
		adds := m.adds(c)
		least := len(slices.DeleteFunc(slices.Clone(adds), func(o *call) bool { return o.done() > c.Begin }))
		if c.Got < uint64(least) || c.Got > uint64(len(adds)) {
			m.wrong(c, "it read %d, and not %d to %d", c.Got, least, len(adds))
		}
		for _, o := range adds {
			if c.Adds == c.Counts && o.Counts == c.Counts && o.ok() && o.Got == c.Got {
				m.wrong(c, "%v fetched %d too", o, c.Got)
			}
		}
	}
}

// freed reports whether a cell is in a piece of a heap that its owner may have freed, after which it holds anything.
func (m *model) freed(at cell, by int64) bool {
	return m.any(func(o *call) bool { return o.Frees == at.Part && o.Name == free && o.Begin < by })
}

// adds returns the other calls that may have raised the counter that a call read.
func (m *model) adds(read *call) []*call {
	return m.all(func(o *call) bool { return o != read && o.Adds == read.Counts && !o.Bad && o.Begin < read.done() })
}

// landed returns the time from which a write's data is in place: when it completed, its signal was seen or its handler ran.
func (m *model) landed(write *call) int64 {
	at := write.done()
	if isRequest(write) {
		at = math.MaxInt64 // it returns before that
	}
	for _, o := range m.calls {
		seen := write.Adds.Part != "" && o.Counts == write.Adds && o.ok() && o.End > write.Begin && o.Got == uint64(len(m.adds(o)))
		if seen || o.Name == ran && o.Got == write.ID {
			at = min(at, o.End)
		}
	}
	return at
}

// contents returns the ID of the data that a call must read, unless a race leaves that open.
func (m *model) contents(read *call) (id uint64, known bool) {
	end := read.done()
	if read.Writes.Part != "" {
		end = m.landed(read)
	}
	writes := m.all(func(o *call) bool { return o.Writes == read.Reads && !o.Bad && o.Begin < end })
	if end == math.MaxInt64 || m.freed(read.Reads, end) {
		return 0, false
	}
	// Patterns add as their IDs do. So sums may race one another, though not the write that they follow.
	var sums []*call
	for len(writes) > 0 && writes[len(writes)-1].Sums {
		writes, sums = writes[:len(writes)-1], append(sums, writes[len(writes)-1])
	}
	settled := read.Begin
	for _, sum := range sums {
		if m.landed(sum) > read.Begin {
			return 0, false
		}
		id, settled = id+sum.ID, sum.Begin
	}
	if len(writes) == 0 {
		return id, true
	}
	last, earlier := writes[len(writes)-1], writes[:len(writes)-1]
	if m.landed(last) > settled || slices.ContainsFunc(earlier, func(o *call) bool { return m.landed(o) > last.Begin }) {
		return 0, false
	}
	if last.Reads.Part != "" {
		copied, known := m.contents(last)
		return id + copied, known
	}
	return id + last.ID, true
}

// widenRounds times the accesses that a collective of dist makes by the calls of all members. Ghosts may be read as soon as
// any member has come, a Save reads once all have, and a Load is complete when any member's is.
func (m *model) widenRounds() {
	for _, c := range m.all(func(c *call) bool { return c.ok() && c.Round != "" && c.Reads != c.Writes }) {
		for _, o := range m.all(func(o *call) bool { return o.Round == c.Round && o.Reads == o.Writes }) {
			switch o.Name {
			case "dist.Save":
				c.Begin = max(c.Begin, o.Begin)
			case "dist.Load":
				c.End = min(c.End, o.done())
			default:
				c.Begin = min(c.Begin, o.Begin)
			}
		}
	}
}
