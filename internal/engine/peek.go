package engine

// Peek is Test without the poll, so it runs no handler.
func (v Event) Peek() (done bool, err error) {
	if v.pending() {
		return false, nil
	}
	return true, v.outcome()
}
