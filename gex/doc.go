// Package gex is a PGAS runtime: the ranks of a job read and write one another's memory.
//
// A program calls [Main] or [Init], and is started by gexrun, srun, mpirun or torchrun. Each of its processes is a rank,
// and has a [Client]. It makes memory with [Alloc], [NewSegment] or a [Heap], names it with a [Ptr], and moves data with
// [Put], [Get] and [Copy], in which the owner's program takes no part. It orders that work with a [Signal], atomics
// (see [Word]), active messages (see [Handler]) and the collectives of a [Team].
//
// Package mk has the kinds of memory: the host's, and devices'. Packages coll and ccl have collectives on slices and on
// devices, rpc has calls with Go values, and gextest runs a job inside go test.
//
// # Rules
//
// Contexts. A call that waits for another rank's program takes a context first. A call that waits only for the
// network takes none: it ends when it is done, or when the peer is dead or silent for GEX_PEER_TIMEOUT.
//
// Three forms. [Put] blocks and returns an error. [PutNB] does not block, and returns an [Event]. [PutNBI] does not
// block either, and adds to a [Batch], which reports on all its operations together.
//
// Streams. [CopyAsync], [SignalAsync] and [WaitUntilAsync] go in the order of an mk.Stream, which reports their failures.
//
// Buffers. Those given to an NB or NBI call belong to the runtime until it completes. Cancelling a wait abandons
// the wait, not the operation. A blocking call returns, even with an error, only when nothing can touch its
// buffers. A message's payload is free for reuse when the sending call returns.
//
// Visibility. Completed operations, and a rank's plain stores to its segments, are seen by whatever follows them
// through a signal, atomic, message or collective. Incomplete operations are unordered, also within a Batch. Only the
// Async calls are ordered with the work on a stream. A program that orders its work through these calls is clean under -race.
//
// Goroutines. Everything may be called from many at once, except that a Batch has one user at a time, and all
// members start a team's collectives (Split, Alloc, Register and their Closes too) in one order. Different teams
// never wait on one another.
//
// Errors. Bad arguments, stale pointers and dead peers give errors, and change no memory. At and Add cannot fail:
// the transfer reports [ErrBounds]. A bad rank given to At, Len or JobRank panics, as an index does. A collective
// with bad arguments returns at once and keeps its place in the order, so the team stays whole only if every member's
// was refused. A wait that can never end gives [ErrDeadlock]. Data races are the program's, as in all Go. A Client,
// Batch, Heap, Segment, Array or Handler comes from its constructor: using a nil or zero one panics, as any nil
// pointer does, except that closing a nil one does nothing. Errors name a rank by its number in the job.
//
// Element types hold no Go pointers. Constructors and collectives check that, so transfers need not.
//
// Broken teams. A mismatch, a cancelled collective or a member's death breaks a team: its later collectives fail,
// and members may have had different outcomes from the last one. [Team.Shrink], [Team.Subteam] and every Close
// still work. The Close of an array or a handler waits for every live member even then. Close skips dead peers, always
// frees what is local, ends pending events with [ErrClosed], may be repeated, and returns only errors that no earlier call
// has. Closing a client closes all that was made on it.
//
// Room to grow. [Signal], [Dim], [Count] and [PeerError] never gain a field. Other structs may, so their literals need
// keys. Constructors end in a list of options, also those that have none yet.
package gex
