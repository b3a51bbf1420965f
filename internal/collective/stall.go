package collective

import "time"

// StallWarn returns how long a wait may last before it says whom it waits for.
func (t *Team) StallWarn() time.Duration { return t.job.stallWarn }
