// Package dist spreads an n-dimensional array over a team. Any rank reads, writes or accumulates into any patch of it.
//
// A [Grid] arranges the team's members, and an [Axis] says how one of the array's dimensions is shared out along one of the
// grid's. Indices are global, the last varies fastest, and a patch in a slice is dense in that order. A member's own cells
// are one dense box of memory on any kind, with ghost cells around it that [Array.UpdateGhosts] fills.
//
// Transfers of patches follow the memory model of package gex: complete, then order. The calls that take a context are
// collective. Members make them in one order with the other collectives of the grid's team.
package dist
