package errs

import "fmt"

// ErrMailboxClosed follows the name of a member that a call needs, and whose Close may still be waiting for this one's.
var ErrMailboxClosed = fmt.Errorf("%w its mailbox", ErrClosed)
