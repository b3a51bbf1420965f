// Package errs holds the errors that every layer returns. Package gex exports them.
package errs

import (
	"errors"
	"fmt"
)

// The sentinels. Callers wrap them with the operation and its numbers.
var (
	ErrBounds     = errors.New("out of bounds")
	ErrClosed     = errors.New("closed")
	ErrDeadlock   = errors.New("deadlock")
	ErrNoMemory   = errors.New("out of memory")
	ErrMismatch   = errors.New("members disagree")
	ErrWouldBlock = errors.New("would block")
)

// ErrSkipped tells a call that a member walked away from apart from one that this rank's own closing ended.
var ErrSkipped = fmt.Errorf("%w its client instead of making this call", ErrClosed)

// PeerError reports that another rank is dead or cannot be reached.
type PeerError struct {
	Rank int   // in the job
	Err  error // what is known of the cause
}

func (e *PeerError) Error() string { return fmt.Sprintf("rank %d failed: %v", e.Rank, e.Err) }

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }
