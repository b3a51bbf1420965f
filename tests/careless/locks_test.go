//go:build linux

package careless

import (
	"fmt"
	"math"
	"time"

	"github.com/gogex/gogex/gex"
)

const (
	closeLocks = "Locks.Close"
	unlock     = "Unlock"

	// withdrawal is how long a Lock that fails waits for its request to leave the queue.
	withdrawal = 100 * time.Millisecond
)

var lockOps = []*op{
	{name: "NewLocks", weight: 1, on: team, makes: locks, twists: anyTwist, run: (*rank).newLocks},
	{name: "lock", weight: 5, on: locks, twists: []twist{refuse, differ, cancel, hurry, hurry}, run: (*rank).lock},
}

func (r *rank) newLocks(a act) {
	n := 1 + a.n
	if a.bad {
		n = -1
	}
	c := r.beginMaking(a, args{Kind: "NewLocks"}, n)
	if made, err := gex.NewLocks(a.ctx, a.team, n); r.end(err, c) {
		o := a.child(c.Makes, closeLocks, made.Close)
		o.locks = made
		r.keep(o)
	}
}

// lock has all members take one lock for a moment. A rank that differs forgets to unlock it, or unlocks it twice.
// Got is 1 for a call that has taken the lock.
func (r *rank) lock(a act) {
	home, i := a.a%len(a.members), a.b%2
	if a.bad {
		i = -1
	}
	entry := call{Name: r.form(a, []string{"Lock", "Lock", "TryLock"}, 0), Object: a.id, Lock: fmt.Sprintf("lock %d on member %d", i, home)}
	entry.Bad = a.bad || a.closed
	c := r.begin(entry)
	var err error
	taken := true
	if c.Name == "Lock" {
		err = a.locks.Lock(a.ctx, home, i)
	} else {
		taken, err = a.locks.TryLock(home, i)
	}
	if taken = taken && err == nil; taken {
		c.Got = 1
	}
	if r.end(err, c); !taken || a.differs && a.form%2 == 0 {
		return
	}
	time.Sleep(time.Duration(a.b%3) * 500 * time.Microsecond)
	entry.Name = unlock
	c = r.begin(entry)
	if r.end(a.locks.Unlock(home, i), c); a.differs {
		entry.Bad = true
		c = r.begin(entry)
		r.end(a.locks.Unlock(home, i), c)
	}
}

// checkLock is the model of locks. One that is never unlocked is held for good, even when its holder has gone.
func (m *model) checkLock(c *call) {
	if c.Lock == "" || c.Name == unlock {
		return
	}
	contended := false
	for _, o := range m.all(func(o *call) bool { return o != c && o.Object == c.Object && o.Lock == c.Lock && o.Name != unlock }) {
		from, until := m.unlocking(o)
		if c.Got == 1 && o.Got == 1 && o.End <= c.End && from > c.End {
			m.wrong(c, "%v held the lock", o)
		}
		contended = contended || o.Begin < c.End && until > c.Begin
	}
	if m.checked++; c.Got == 0 && !contended {
		m.wrong(c, "it did not take a lock that was free")
	}
}

// unlocking returns the times between which a Lock or TryLock lost its claim to the lock.
func (m *model) unlocking(c *call) (from, until int64) {
	if c.Got == 0 && c.End != 0 && (c.ok() || c.End-c.Begin < int64(withdrawal)) {
		return c.Begin, c.End
	}
	for _, o := range m.calls {
		if c.Got == 1 && o.Name == unlock && o.Rank == c.Rank && o.Object == c.Object && o.Lock == c.Lock && o.Begin >= c.End {
			return o.Begin, o.done()
		}
	}
	return math.MaxInt64, math.MaxInt64
}
