package main

import "math/bits"

// A trial is one program, run at its usual size and at ten times that.
type trial struct {
	name    string
	unit    string // of size
	size    int
	byRanks bool                               // size is the number of ranks; other trials have two
	work    func(conduit string, size int) int // in any unit; nil for size itself
	run     func(r *rank, size int)            // nil for the k-mer counter, which is a program of its own
}

const mib = 1 << 20

var trials = []trial{
	{name: "length/put", unit: "bytes", size: 64 * mib, run: longPut},
	{name: "length/request", unit: "bytes", size: 64 * mib, run: longRequest},
	{name: "length/allreduce", unit: "bytes", size: 64 * mib, run: longAllReduce},

	{name: "segments/count", unit: "segments", size: 1000, run: manySegments},
	{name: "segments/size", unit: "bytes", size: 64 * mib, run: largeSegment},
	{name: "segments/pieces", unit: "pieces", size: 100_000, run: manyPieces},

	{name: "flight/waitall", unit: "operations", size: 20_000, run: eventsByWaitAll},
	{name: "flight/waitany", unit: "operations", size: 20_000, run: eventsByWaitAny},
	{name: "flight/batch", unit: "operations", size: 500_000, run: oneBatch},
	{name: "flight/collectives", unit: "operations", size: 3000, run: manyCollectives},
	{name: "flight/goroutines", unit: "goroutines", size: 2000, run: manyGoroutines},
	{name: "flight/rpc", unit: "calls", size: 2000, run: manyCalls},
	{name: "flight/posts", unit: "calls", size: 50_000, run: manyPosts},

	{name: "messages/reverse", unit: "messages", size: 3000, run: inReverse},
	{name: "messages/wildcards", unit: "messages", size: 3000, run: byWildcards},
	{name: "messages/backlog", unit: "messages", size: 5000, run: backlog},
	{name: "messages/posted", unit: "receives", size: 20_000, run: postedReceives},
	{name: "messages/probes", unit: "goroutines", size: 500, run: probers},

	{name: "arrays/patches", unit: "bytes", size: 32 * mib, run: smallPatches},
	{name: "arrays/cyclic", unit: "bytes", size: 32 * mib, run: cyclicArray},
	{name: "arrays/ghosts", unit: "bytes", size: 32 * mib, run: ghostUpdates},
	{name: "arrays/file", unit: "bytes", size: 32 * mib, run: saveAndLoad},

	{name: "locks/waiters", unit: "goroutines", size: 2000, run: lockWaiters},
	{name: "locks/held", unit: "locks", size: 5000, run: locksHeld},

	{name: "reads/kmer", unit: "reads", size: 20_000},

	{name: startAndEnd, unit: "ranks", size: 16, byRanks: true, work: barrierSteps, run: func(*rank, int) {}},
	{name: "ranks/barrier", unit: "ranks", size: 16, byRanks: true, work: barrierSteps, run: barriers},
	{name: "ranks/allreduce", unit: "ranks", size: 16, byRanks: true, work: barrierSteps, run: allReduces},
	{name: "ranks/alloc", unit: "ranks", size: 16, byRanks: true, work: barrierSteps, run: allocs},
	{name: "ranks/neighbours", unit: "ranks", size: 16, byRanks: true, run: neighbourExchanges},
	{name: "ranks/alltoall", unit: "ranks", size: 16, byRanks: true, work: pairs, run: allToAlls},
}

// startAndEnd is timed from outside the job.
const startAndEnd = "ranks/start"

// barrierSteps counts the steps in which all ranks hear from all: one each in shared memory, and log n each over messages.
func barrierSteps(conduit string, n int) int {
	if conduit == "smp" {
		return n
	}
	return n * bits.Len(uint(n-1))
}

func pairs(_ string, n int) int { return n * (n - 1) }

func (t trial) workAt(conduit string, size int) float64 {
	if t.work != nil {
		size = t.work(conduit, size)
	}
	return float64(size)
}
