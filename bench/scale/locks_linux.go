package main

import "github.com/gogex/gogex/gex"

// lockWaiters has n goroutines on each rank take one lock twice, to raise a word that it guards.
func lockWaiters(r *rank, n int) {
	const turns = 2
	locks, word := must(gex.NewLocks(r.ctx, r.world, 1)), r.target(1).At(1, 0)
	r.timed(func() {
		together(n, func(int) {
			for range turns {
				ok(locks.Lock(r.ctx, 1, 0))
				ok(gex.PutVal(r.c, word, must(gex.GetVal(r.c, word))+1))
				ok(locks.Unlock(1, 0))
			}
		})
	})
	expect(must(gex.GetVal(r.c, word)), r.n*n*turns)
}

// locksHeld has rank 0 hold n of rank 1's locks at once, while rank 1 tries each.
func locksHeld(r *rank, n int) {
	locks := must(gex.NewLocks(r.ctx, r.world, n))
	countFree := func() (free int) {
		for i := range r.me * n {
			if must(locks.TryLock(1, i)) {
				free++
				ok(locks.Unlock(1, i))
			}
		}
		return free
	}
	r.timed(func() {
		for i := range (1 - r.me) * n {
			ok(locks.Lock(r.ctx, 1, i))
		}
		r.barrier()
		expect(countFree(), 0)
		r.barrier()
		for i := range (1 - r.me) * n {
			ok(locks.Unlock(1, i))
		}
	})
	expect(countFree(), r.me*n)
}
