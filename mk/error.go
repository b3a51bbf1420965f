package mk

import "github.com/gogex/gogex/internal/errs"

// A DriverError is a failure that a vendor's library reported. It is returned as a *DriverError, wrapped. It travels
// between ranks, so the type is declared below this package. Its fields are:
//
//	Call string // the function that failed, such as "cuMemAlloc_v2"
//	Code int    // as the vendor's header gives it
//	Text string // the vendor's name or description of the code
type DriverError = errs.DriverError
