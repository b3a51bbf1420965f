package kernels

import (
	"structs"

	"github.com/gogex/gogex/internal/device/fused"
)

// Fused is the kernel of package fused, for CUDA and HIP. It has a block for each channel, and takes a [FusedCall].
const Fused = "gogex_fused"

// FusedParts is Fused for the shapes from [fused.AllToAllV] on. It takes a [PartsCall].
const FusedParts = "gogex_fused_parts"

// FusedNames is every kernel of package fused.
var FusedNames = []string{Fused, FusedParts, FusedGroup, FusedRelay}

// FusedThreads is the most threads that one of its blocks may have. Any fewer will do.
const FusedThreads = 512

// A FusedCall is a [fused.Call] with addresses, which are 0 for empty spans.
type FusedCall struct {
	_                           structs.HostLayout
	Workspaces                  [fused.MaxMembers]uint64
	Dst, Src, Control, FailedAt uint64
	fused.Scalars
}

// NewFusedCall is for a device whose pointers are addresses.
func NewFusedCall(c *fused.Call) FusedCall {
	f := FusedCall{
		Dst: address(c.Dst), Src: address(c.Src), Control: address(c.Control), FailedAt: address(c.FailedAt),
		Scalars: c.Scalars,
	}
	for member, workspace := range c.Workspaces {
		f.Workspaces[member] = address(workspace)
	}
	return f
}

// A PartsCall is a [FusedCall] with its offsets.
type PartsCall struct {
	FusedCall
	DstAt, SrcAt [fused.MaxMembers + 1]int
}

// NewPartsCall is [NewFusedCall] for FusedParts.
func NewPartsCall(c *fused.Call) PartsCall {
	p := PartsCall{FusedCall: NewFusedCall(c)}
	copy(p.DstAt[:], c.DstAt)
	copy(p.SrcAt[:], c.SrcAt)
	return p
}
