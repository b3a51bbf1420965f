package kernels

import (
	"structs"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/mk"
)

// FusedGroup is the kernel of [fused.Device.LaunchGroup]. It takes a [GroupCall].
const FusedGroup = "gogex_fused_group"

// FusedRelay is the kernel of [fused.Relay]. It takes the address of the Errand, and any grid.
const FusedRelay = "gogex_fused_relay"

// NewErrand is for a device whose pointers are addresses.
func NewErrand(dst, src mk.Span) fused.Errand {
	return fused.Errand{Dst: address(dst), Src: address(src), Bytes: uint64(dst.Bytes)}
}

// What a launch of FusedGroup does with its halves.
const (
	inline     = iota // runs them
	fromTables        // has none, and runs those of the tables
	toTables          // only stores them there
)

// A GroupCall is lanes of [fused.Call] with addresses. It stays under the 4 KiB that a kernel's parameters may have.
type GroupCall struct {
	_                            structs.HostLayout
	workspaces                   [fused.MaxMembers]uint64
	failedAt, rank, size, number uint64
	mode                         uint64
	lanes                        [2 * fused.MaxMembers]lane
	halves                       [fused.InlineHalves]half
}

type lane struct {
	_             structs.HostLayout
	control       uint64
	serial        uint64 // of its first half, or in toTables that one's place in the table
	gate          uint64 // the serial to wait for, or 0
	order, blocks uint32
	first, halves uint32
}

type half struct {
	_                     structs.HostLayout
	data, bytes, channels uint64
	signature             fused.Signature
}

// Grid returns the launch's blocks and threads. Its blocks wait for one another's peers, so they must all fit the device. Together
// they have no more threads than a collective's.
func (g *GroupCall) Grid() (blocks, threads int) {
	for _, l := range g.lanes {
		blocks += int(l.blocks)
	}
	for threads = FusedThreads; blocks*threads > fused.MaxChannels*FusedThreads; {
		threads /= 2
	}
	return blocks, threads
}

// NewGroupCalls returns a group's launches. The last runs it, and any others fill the tables.
func NewGroupCalls(lanes [][]fused.Call) (launches []GroupCall) {
	c := &lanes[0][0]
	common := GroupCall{failedAt: address(c.FailedAt), rank: c.Rank, size: c.Size, number: c.Number}
	for _, calls := range lanes {
		for member, workspace := range calls[0].Workspaces {
			common.workspaces[member] = max(common.workspaces[member], address(workspace))
		}
	}
	run, store := common, common
	store.mode = toTables
	empty, usedLanes, usedHalves := store, 0, 0
	for i, calls := range lanes {
		l := &run.lanes[i]
		if calls[0].Shape == fused.Gate {
			l.gate, calls = calls[0].Serial, calls[1:]
		}
		l.control, l.serial, l.order = address(calls[0].Control), calls[0].Serial, uint32(calls[0].Order)
		l.first, l.halves = uint32(usedHalves), uint32(len(calls))
		for at := range calls {
			if usedHalves == fused.InlineHalves {
				launches, store, usedLanes, usedHalves = append(launches, store), empty, 0, 0
			}
			if at == 0 || usedHalves == 0 {
				store.lanes[usedLanes] = lane{serial: uint64(at), order: l.order, blocks: 1, first: uint32(usedHalves)}
				usedLanes++
			}
			c := &calls[at]
			store.halves[usedHalves] = half{data: max(address(c.Dst), address(c.Src)), bytes: c.Block, channels: c.Channels, signature: c.Signature}
			store.lanes[usedLanes-1].halves++
			usedHalves++
			l.blocks = max(l.blocks, uint32(c.Channels))
		}
	}
	if launches == nil {
		run.mode, run.halves = inline, store.halves
		return []GroupCall{run}
	}
	run.mode = fromTables
	return append(launches, store, run)
}
