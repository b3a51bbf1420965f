package words

import (
	"sync"
	"time"
)

// A Blockage times calls of a driver, one at a time, to tell when that is blocked behind a stream that waits.
type Blockage struct {
	mu     sync.Mutex
	began  time.Time // of the call that is under way, or zero
	lately time.Time // when one was last found blocked
}

// A full queue lets a call through now and then. So once one has been blocked, for a while the next gets little time.
const wariness, waryFor = 200 * time.Microsecond, time.Second

// SpinAfter is how long a held stream may stand in the way, for all that is known, before its kernel is left to spin. A GPU
// interrupts that for other processes, if slowly.
const SpinAfter = 10 * time.Second

// Begin reports false, and does nothing, if a call is under way.
func (b *Blockage) Begin() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.began.IsZero() {
		return false
	}
	b.began = time.Now()
	return true
}

// End follows a call.
func (b *Blockage) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.began = time.Time{}
}

// Lasted returns how long the call has been under way if it counts as blocked, as it does after patience, and otherwise 0.
func (b *Blockage) Lasted(patience time.Duration) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	lasted := now.Sub(b.began)
	if b.began.IsZero() || lasted < wariness || lasted < patience && now.Sub(b.lately) > waryFor {
		return 0
	}
	if lasted >= patience {
		b.lately = now
	}
	return lasted
}
