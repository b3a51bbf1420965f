package gex

// Waiting returns how many requests wait for this member's locks.
func (l *Locks) Waiting() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.home.waiting)
}

// Entries returns how many records this member keeps of requests and of locks that are not free.
func (l *Locks) Entries() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests.Len() + len(l.held) + len(l.asking) + len(l.home.taken) + len(l.home.waiting) + len(l.home.changed)
}

// Unlocking returns how many of this member's unlocks have yet to be answered.
func (l *Locks) Unlocking() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unlocking
}
