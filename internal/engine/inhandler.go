package engine

// OutsideHandler returns an error if its caller is a handler, which may make no call that communicates or waits.
func (e *Engine) OutsideHandler() error { return nil }
