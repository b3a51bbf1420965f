package mktest

import "time"

// SetPatience shortens the waits of a process that checks a class which is known to hang.
func SetPatience(d time.Duration) { patience = d }
