package rma

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
)

// A desertion finds that the ranks which have left the job owed a wait its signal. Package deadlock cannot, beside a driver
// whose threads count as able to act.
//
// A wait is stranded once it has gone on for the peer timeout since a rank left, and holds up the program. It is hopeless if
// every rank that stays has such a wait, or if none has stayed for that long.
type desertion struct {
	st           *SegmentTable
	whole, stays time.Duration // how long it had waited when last no rank had left, and when last one stayed
	next         time.Duration // when it may ask again
	stranded     bool
	asking, all  atomic.Bool // the other ranks are being asked, and all were stranded
}

// desertionEvery is how often a long wait checks.
const desertionEvery = 100 * time.Millisecond

// check returns why the wait is hopeless, if it is. awaited says that the program waits for it with no deadline.
func (d *desertion) check(waited time.Duration, awaited bool) error {
	e, staying := d.st.Engine, d.st.Staying()
	if len(staying) == e.Size-1 {
		d.whole = waited
	}
	if len(staying) > 0 || e.Size == 1 {
		d.stays = waited
	}
	d.strand(awaited && waited-d.whole > e.PeerTimeout)
	switch {
	case waited-d.stays > e.PeerTimeout:
		return fmt.Errorf("%w: every other rank has left the job, and no signal has come for %v since (GEX_PEER_TIMEOUT)",
			errs.ErrDeadlock, e.PeerTimeout)
	case !d.stranded:
	case d.all.Load():
		return fmt.Errorf("%w: %d of %d ranks have left the job, and the others have all waited for signals for %v since (GEX_PEER_TIMEOUT)",
			errs.ErrDeadlock, e.Size-1-len(staying), e.Size, e.PeerTimeout)
	case waited >= d.next && !d.asking.Swap(true):
		d.next = waited + (waited-d.whole)/8 // package deadlock needs spells with no traffic
		go func() {
			d.all.Store(d.st.areStranded(staying))
			d.asking.Store(false)
		}()
	}
	return nil
}

func (d *desertion) strand(stranded bool) {
	switch {
	case stranded && !d.stranded:
		d.st.stranded.Add(1)
	case !stranded && d.stranded:
		d.st.stranded.Add(-1)
		d.all.Store(false)
	}
	d.stranded = stranded
}

func (d *desertion) end() { d.strand(false) }

func (st *SegmentTable) areStranded(ranks []int) bool {
	for _, rank := range ranks {
		answer := make([]byte, 1)
		if wait(st.start(rank, &engine.Request{Handler: wire.Stranded, Into: answer})) != nil || answer[0] == 0 {
			return false
		}
	}
	return true
}

// serveStranded serves wire.Stranded. The answer is one byte, which is not 0 if this rank has a stranded wait.
func (st *SegmentTable) serveStranded(c *engine.Call) {
	c.Answer([]byte{byte(min(st.stranded.Load(), 1))}, nil)
}
