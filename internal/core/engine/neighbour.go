package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/core/timeouts"
	"github.com/gogex/gogex/internal/sys/raw"
)

// AwaitNeighbour waits for a rank that shares memory with this one to finish something brief there, which what names. It
// does not poll, so the runtime's handlers may call it. A rank that takes the peer timeout is accused, as a silent one is.
//
// It returns once finished reports true or this rank has failed, or else with dead set: the other can write no more.
func (e *Engine) AwaitNeighbour(rank int, what string, finished func() bool) (dead bool, err error) {
	for range spinsPerLook {
		if finished() {
			return false, nil
		}
		raw.Relax()
	}
	began := clock()
	for now := began; e.pacer.pass(now, now-began); now = clock() {
		if finished() {
			return false, nil
		}
	}
	var listed *Wait
	mortal := rank != e.Rank && !e.pacer.SharedProcess // a goroutine of this process always goes on
	limits := timeouts.Peer(e.PeerTimeout)
	for waited, reassured := time.Duration(0), time.Duration(0); !finished(); {
		if err := e.Err(e.Rank); err != nil {
			return false, err
		}
		switch {
		case mortal && e.Expelled(rank):
			return true, nil
		case mortal && waited >= e.PeerTimeout:
			e.timeOut(rank, fmt.Errorf("rank %d has waited for %v (GEX_PEER_TIMEOUT) for it to finish %s", e.Rank, e.PeerTimeout, what))
			err := e.Err(e.Rank) // the job may have believed the other
			return err == nil, err
		case listed == nil && waited >= e.listAfter():
			listed = e.prepare(context.Background(), &Wait{began: began, certain: true})
			listed.Describe(About{Call: "a neighbour to finish " + what, Late: []int{rank}})
			listed.list()
			defer listed.End()
		case waited-reassured >= limits.Heartbeat() && e.progress.Load() != 0:
			e.reassure() // or those whose requests wait behind this handler would accuse this rank first
			reassured = waited
		}
		before := clock()
		time.Sleep(min(20*time.Microsecond+waited/8, limits.Tick()/8))
		waited += min(clock()-before, limits.Tick()) // time for which this rank was itself stopped is held against nobody
	}
	return false, nil
}
