package launch

import (
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/boot"
)

// looks is how many times in a row a straggler must be found stopped. They are counted, and not timed, so a job that
// is suspended loses one at most.
const looks = 8

// stragglers finds ranks that are stopped after all others have ended, so that none is left to accuse them.
type stragglers struct {
	due     <-chan time.Time // nil until a rank has ended
	stopped map[int]int      // by rank, in how many of the latest looks
}

func (j *job) watchStragglers() {
	if s := &j.stragglers; s.due == nil {
		s.due, s.stopped = time.Tick(max(j.peerTimeout/looks, 25*time.Millisecond)), map[int]int{}
	}
}

func (j *job) onLooked(rank int, stopped bool) {
	if s := &j.stragglers; stopped && s.stopped != nil {
		s.stopped[rank]++
	} else {
		delete(s.stopped, rank)
	}
}

func (j *job) onStragglersDue() {
	if j.phase != running {
		return
	}
	for rank := range j.ranks {
		if !j.ended(rank) && j.stragglers.stopped[rank] <= looks {
			j.send(&boot.Message{Kind: kindLook, Rank: boot.Everyone})
			return
		}
	}
	for rank := range j.stragglers.stopped {
		if !j.ended(rank) {
			j.expel(rank, fmt.Sprintf("it has been stopped for %v (GEX_PEER_TIMEOUT), and no other rank is running", j.peerTimeout))
		}
	}
	clear(j.stragglers.stopped)
}

// look tells the launcher which ranks a signal has stopped. One that a debugger holds is not.
func (a *agent) look() {
	for pid, r := range a.running {
		m := &boot.Message{Kind: kindLooked, Rank: r.id}
		for _, pid := range []int{pid, r.joined} {
			if p, _ := readProcess(pid); p.state == 'T' {
				m.Code = 1
			}
		}
		a.send(m)
	}
}
