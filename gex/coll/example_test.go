package coll_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// onRanks stands in for `gexrun -n N` and gex.Main: it runs fn on every rank of a job in this process.
func onRanks(n int, fn func(ctx context.Context, world *gex.Team) error) {
	ctx := context.Background()
	clients, err := gex.InitAll(ctx, n, gex.Config{})
	if err != nil {
		log.Panic(err)
	}
	var ranks sync.WaitGroup
	for _, c := range clients {
		ranks.Go(func() {
			err := fn(ctx, c.World())
			if err == nil {
				err = c.Close(ctx)
			}
			if err != nil {
				log.Panic(err)
			}
		})
	}
	ranks.Wait()
}

func ExampleBroadcast() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		word := make([]byte, 5)
		if world.Rank() == 2 {
			copy(word, "hello")
		}
		err := coll.Broadcast(ctx, world, word, 2)
		fmt.Printf("rank %d: %s\n", world.Rank(), word)
		return err
	})
	// Unordered output:
	// rank 0: hello
	// rank 1: hello
	// rank 2: hello
}

func ExampleBroadcastNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		seed := []int{100 + world.Rank()}
		sent := coll.BroadcastNB(world, seed, 0)
		err := sent.Wait(ctx) // until here, seed belongs to the runtime
		fmt.Println(seed)
		return err
	})
	// Output:
	// [100]
	// [100]
}

func ExampleAllGather() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		all := make([]int, 2*world.Size())
		err := coll.AllGather(ctx, world, all, []int{world.Rank(), 10 * world.Rank()})
		fmt.Println(all)
		return err
	})
	// Output:
	// [0 0 1 10 2 20]
	// [0 0 1 10 2 20]
	// [0 0 1 10 2 20]
}

// To gather in place, pass this rank's block of dst as src.
func ExampleAllGatherNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		all := make([]int, world.Size())
		mine := all[world.Rank():][:1]
		mine[0] = 7 + world.Rank()
		err := coll.AllGatherNB(world, all, mine).Wait(ctx)
		fmt.Println(all)
		return err
	})
	// Output:
	// [7 8]
	// [7 8]
}

func ExampleReduce() {
	onRanks(4, func(ctx context.Context, world *gex.Team) error {
		mine := []int{1, world.Rank()}
		if world.Rank() != 0 {
			return coll.Reduce(ctx, world, nil, mine, gex.Sum, 0) // only the root needs a dst
		}
		sums := make([]int, 2)
		err := coll.Reduce(ctx, world, sums, mine, gex.Sum, 0)
		fmt.Println(sums)
		return err
	})
	// Output: [4 6]
}

func ExampleReduceNB() {
	onRanks(4, func(ctx context.Context, world *gex.Team) error {
		mean := make([]float64, 1)
		err := coll.ReduceNB(world, mean, []float64{float64(world.Rank())}, gex.Avg, 3).Wait(ctx)
		if world.Rank() == 3 {
			fmt.Println(mean)
		}
		return err
	})
	// Output: [1.5]
}

func ExampleAllReduce() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		v := []int{world.Rank(), 10 - world.Rank()}
		err := coll.AllReduce(ctx, world, v, v, gex.Max) // in place
		fmt.Println(v)
		return err
	})
	// Output:
	// [2 10]
	// [2 10]
	// [2 10]
}

// Several collectives may be under way at once, if all members start them in the same order.
func ExampleAllReduceNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		mine := []int{3 + world.Rank()}
		sum, product := make([]int, 1), make([]int, 1)
		err := gex.WaitAll(ctx,
			coll.AllReduceNB(world, sum, mine, gex.Sum),
			coll.AllReduceNB(world, product, mine, gex.Prod))
		fmt.Println(sum, product)
		return err
	})
	// Output:
	// [7] [12]
	// [7] [12]
}

func ExampleReduceScatter() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		mine := make([]int, 2)
		err := coll.ReduceScatter(ctx, world, mine, []int{1, 2, 3, 4}, gex.Sum)
		fmt.Printf("rank %d: %v\n", world.Rank(), mine)
		return err
	})
	// Unordered output:
	// rank 0: [2 4]
	// rank 1: [6 8]
}

// In place, dst is this rank's block of src.
func ExampleReduceScatterNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		all := []int{10, 20}
		mine := all[world.Rank():][:1]
		err := coll.ReduceScatterNB(world, mine, all, gex.Sum).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), all)
		return err
	})
	// Unordered output:
	// rank 0: [20 20]
	// rank 1: [10 40]
}

func ExampleScan() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		v := []int{world.Rank() + 1}
		err := coll.Scan(ctx, world, v, v, gex.Sum)
		fmt.Printf("rank %d: %v\n", world.Rank(), v)
		return err
	})
	// Unordered output:
	// rank 0: [1]
	// rank 1: [3]
	// rank 2: [6]
}

func ExampleScanNB() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		record := make([]int, 1)
		err := coll.ScanNB(world, record, []int{5, 9, 7}[world.Rank():][:1], gex.Max).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), record)
		return err
	})
	// Unordered output:
	// rank 0: [5]
	// rank 1: [9]
	// rank 2: [9]
}

// Each rank finds where its part of a file starts.
func ExampleExScan() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		offset, length := []int{0}, []int{100 * (world.Rank() + 1)} // rank 0's offset is left as it is
		err := coll.ExScan(ctx, world, offset, length, gex.Sum)
		fmt.Printf("rank %d starts at %d\n", world.Rank(), offset[0])
		return err
	})
	// Unordered output:
	// rank 0 starts at 0
	// rank 1 starts at 100
	// rank 2 starts at 300
}

func ExampleExScanNB() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		power := []int{1}
		err := coll.ExScanNB(world, power, []int{10}, gex.Prod).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), power)
		return err
	})
	// Unordered output:
	// rank 0: [1]
	// rank 1: [10]
	// rank 2: [100]
}

// The least value and its owner. Of equal values the left one is kept, which is the lower rank's.
func ExampleAllReduceFunc() {
	type located struct{ Value, Rank int }
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		least := []located{{[]int{8, 3, 3}[world.Rank()], world.Rank()}}
		err := coll.AllReduceFunc(ctx, world, least, least, func(left, right []located) {
			for i := range left {
				if right[i].Value < left[i].Value {
					left[i] = right[i]
				}
			}
		})
		if world.Rank() == 0 {
			fmt.Printf("%+v\n", least[0])
		}
		return err
	})
	// Output: {Value:3 Rank:1}
}

// The order is fixed: here it is (0 op 1) op 2.
func ExampleAllReduceFuncNB() {
	appendDigit := func(left, right []int) {
		for i := range left {
			left[i] = 10*left[i] + right[i]
		}
	}
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		digits := []int{world.Rank() + 1}
		err := coll.AllReduceFuncNB(world, digits, digits, appendDigit).Wait(ctx)
		fmt.Println(digits)
		return err
	})
	// Output:
	// [123]
	// [123]
	// [123]
}

func ExampleAllToAll() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		row, column := [][]int{{1, 2}, {3, 4}}[world.Rank()], make([]int, 2)
		err := coll.AllToAll(ctx, world, column, row)
		fmt.Printf("rank %d: %v\n", world.Rank(), column)
		return err
	})
	// Unordered output:
	// rank 0: [1 3]
	// rank 1: [2 4]
}

func ExampleAllToAllNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		text := []byte([]string{"abcd", "ABCD"}[world.Rank()])
		err := coll.AllToAllNB(world, text, text).Wait(ctx) // in place
		fmt.Printf("rank %d: %s\n", world.Rank(), text)
		return err
	})
	// Unordered output:
	// rank 0: abAB
	// rank 1: cdCD
}

func ExampleGather() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		mine := []int{world.Rank() * world.Rank()}
		if world.Rank() != 0 {
			return coll.Gather(ctx, world, nil, mine, 0) // only the root needs a dst
		}
		all := make([]int, world.Size())
		err := coll.Gather(ctx, world, all, mine, 0)
		fmt.Println(all)
		return err
	})
	// Output: [0 1 4]
}

func ExampleGatherNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		all := make([]int, world.Size())
		err := coll.GatherNB(world, all, []int{7 + world.Rank()}, 1).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), all)
		return err
	})
	// Unordered output:
	// rank 0: [0 0]
	// rank 1: [7 8]
}

func ExampleScatter() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		var work []int // only the root needs a src
		if world.Rank() == 0 {
			work = []int{1, 2, 3, 4}
		}
		mine := make([]int, 2)
		err := coll.Scatter(ctx, world, mine, work, 0)
		fmt.Printf("rank %d: %v\n", world.Rank(), mine)
		return err
	})
	// Unordered output:
	// rank 0: [1 2]
	// rank 1: [3 4]
}

func ExampleScatterNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		word := make([]byte, 4)
		err := coll.ScatterNB(world, word, []byte("pingpong"), 1).Wait(ctx)
		fmt.Printf("rank %d: %s\n", world.Rank(), word)
		return err
	})
	// Unordered output:
	// rank 0: ping
	// rank 1: pong
}

// Where only its owner knows a length, the counts are gathered first.
func ExampleAllGatherV() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		word, counts := []byte([]string{"hello, ", "world"}[world.Rank()]), make([]int, 2)
		if err := coll.AllGather(ctx, world, counts, []int{len(word)}); err != nil {
			return err
		}
		text := make([]byte, counts[0]+counts[1])
		err := coll.AllGatherV(ctx, world, text, word, counts)
		fmt.Printf("%s\n", text)
		return err
	})
	// Output:
	// hello, world
	// hello, world
}

func ExampleAllGatherVNB() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		all, mine := make([]int, 3), [][]int{nil, {1}, {2, 2}}[world.Rank()]
		err := coll.AllGatherVNB(world, all, mine, []int{0, 1, 2}).Wait(ctx)
		if world.Rank() == 0 {
			fmt.Println(all)
		}
		return err
	})
	// Output: [1 2 2]
}

// Even numbers go to rank 0 and odd ones to rank 1. An AllToAll first tells each how many are coming.
func ExampleAllToAllV() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		src, srcCounts := []int{2, 4, 6, 1}, []int{3, 1}
		if world.Rank() == 1 {
			src, srcCounts = []int{3, 5}, []int{0, 2}
		}
		dstCounts := make([]int, 2)
		if err := coll.AllToAll(ctx, world, dstCounts, srcCounts); err != nil {
			return err
		}
		dst := make([]int, dstCounts[0]+dstCounts[1])
		err := coll.AllToAllV(ctx, world, dst, dstCounts, src, srcCounts)
		fmt.Printf("rank %d: %v\n", world.Rank(), dst)
		return err
	})
	// Unordered output:
	// rank 0: [2 4 6]
	// rank 1: [1 3 5]
}

// With all counts but one zero, it is a shift around a ring.
func ExampleAllToAllVNB() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		from, to, v := make([]int, 3), make([]int, 3), []int{world.Rank()}
		from[(world.Rank()+2)%3], to[(world.Rank()+1)%3] = 1, 1
		err := coll.AllToAllVNB(world, v, from, v, to).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), v)
		return err
	})
	// Unordered output:
	// rank 0: [2]
	// rank 1: [0]
	// rank 2: [1]
}
