package gex

import "github.com/gogex/gogex/internal/errs"

// Test for these with errors.Is. An operation that a type or a kind lacks gives errors.ErrUnsupported.
var (
	// ErrBounds reports a nil pointer, or an access or rank outside what exists.
	ErrBounds = errs.ErrBounds
	// ErrClosed reports the use of something that has been closed.
	ErrClosed = errs.ErrClosed
	// ErrMismatch reports that the members of a team made different collective calls.
	ErrMismatch = errs.ErrMismatch
	// ErrWouldBlock reports that TryRequest would have had to wait.
	ErrWouldBlock = errs.ErrWouldBlock
)

// PeerError reports that another rank is dead or cannot be reached. It is returned as a *PeerError, wrapped, and has
// two fields: Rank, in the job, and Err, the cause.
type PeerError = errs.PeerError
