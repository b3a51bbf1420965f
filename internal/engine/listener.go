package engine

import (
	"maps"
	"slices"
)

// Everyone is the rank that a Listener loses when the engine stops.
const Everyone = -1

// Listener hears of ranks that can no longer be reached. Unlike a function given to OnFailure, it comes and goes.
type Listener interface {
	// Lost is called on any goroutine, perhaps under the progress lock, once Err gives err for the rank.
	Lost(rank int, err error)
}

// Listen tells l of every later loss.
func (e *Engine) Listen(l Listener) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.listeners == nil {
		e.listeners = map[Listener]struct{}{}
	}
	e.listeners[l] = struct{}{}
}

// Unlisten undoes Listen. l may still hear of a loss that is being told.
func (e *Engine) Unlisten(l Listener) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.listeners, l)
}

func (e *Engine) tellListeners(rank int, err error) {
	e.mu.Lock()
	listeners := slices.Collect(maps.Keys(e.listeners))
	e.mu.Unlock()
	for _, l := range listeners {
		l.Lost(rank, err)
	}
}
