// Package boot lets the ranks of a job find one another before any conduit exists.
//
// Every launcher is reached through one interface, [Rendezvous]. A process that sees a launcher's variables either
// joins that launcher's job or fails: it never becomes a job of one rank.
//
// gexrun imports this package, so it stays clear of package net, which may link libc. Package mesh holds the
// rendezvous over TCP that serves every other launcher.
package boot

import "context"

// Limits on what a rank may put.
const (
	MaxKey     = 48
	MaxValue   = 64 << 10
	MaxPending = 1 << 20 // keys and values together, between two fences
)

// MaxRanks is the largest job.
const MaxRanks = 1 << 24

// Identity is a rank's place in its job.
type Identity struct {
	Rank, Size           int
	LocalRank, LocalSize int      // on this host
	Secret               [32]byte // random, new for each join, and the same on every rank
	SharedProcess        bool     // every rank lives in this process
}

// Rendezvous is one rank's connection to its launcher. Excuse, Abort and Leave may be called at any time; the other
// methods have one caller at a time.
type Rendezvous interface {
	Identity() Identity
	// Put publishes a value, which every rank can get after the next Fence.
	Put(key string, value []byte) error
	// Fence returns once every rank has called it. It gives a *errs.PeerError if one never will.
	// A Fence that its context cancels midway still counts for the other ranks.
	Fence(ctx context.Context) error
	// Get returns what rank put before an earlier Fence, and since the last Forget.
	Get(ctx context.Context, rank int, key string) ([]byte, error)
	// Forget frees the values that fences have brought.
	Forget()
	// Watch calls lost, on any goroutine, once for each rank that dies or leaves with a cause, earlier ones too.
	Watch(lost func(rank int, cause error))
	// Part returns once every rank has called it, has left, or has been excused by any rank.
	Part(ctx context.Context) error
	// Excuse says that a rank is taken for dead, so that Part need not wait for it.
	Excuse(rank int)
	// Abort ends every rank, with code as the job's exit status. It does not return.
	Abort(code int)
	// Leave ends this rank's part in the job. A nil cause says that no rank needs it any more.
	Leave(cause error)
}
