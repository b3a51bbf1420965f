package gex

import "github.com/gogex/gogex/internal/bootstrap/stop"

// StopRequested reports whether this process has been asked to stop, by SIGTERM, SIGHUP or Ctrl-C. From the first call on,
// those no longer end it, so keep calling, and save your work and return once it is true. A second Ctrl-C still ends it, and
// so does the launcher after its grace period.
//
// Ranks are not all asked at the same moment. To stop in the same step, use coll.StopRequested.
func StopRequested() bool {
	stop.Catch()
	return stop.Requested()
}
