package mk

import "fmt"

// A DriverError is a failure that a vendor's library reported. It is returned as a *DriverError, wrapped.
type DriverError struct {
	_    struct{}
	Call string // the function that failed, such as "cuMemAlloc_v2"
	Code int    // as the vendor's header gives it
	Text string // the vendor's name or description of the code
}

// Error gives the call, the text and the code.
func (e *DriverError) Error() string { return fmt.Sprintf("%s: %s (code %d)", e.Call, e.Text, e.Code) }
