package engine

import "sync/atomic"

// Mark returns a word that is not zero while one of the engine's handlers runs. It lets a fast path leave
// OutsideHandler to its slow path.
func (e *Engine) Mark() *atomic.Uint64 { return e.mark }
