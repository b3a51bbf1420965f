package gextest_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

// exampleT stands in for the *testing.T that a test is given and an example is not.
type exampleT struct{ testing.TB }

func (exampleT) Helper()                           {}
func (exampleT) Context() context.Context          { return context.Background() }
func (exampleT) Fatal(args ...any)                 { log.Fatal(args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func ExampleRun() {
	var t exampleT // in a test, its *testing.T
	gextest.Run(t, 4, func(ctx context.Context, c *gex.Client) error {
		sum := []int{c.Rank()}
		if err := coll.AllReduce(ctx, c.World(), sum, sum, gex.Sum); err != nil {
			return err
		}
		fmt.Println("sum of ranks:", sum[0])
		return nil
	})
	// Output:
	// sum of ranks: 6
	// sum of ranks: 6
	// sum of ranks: 6
	// sum of ranks: 6
}

// A test can show that its code does not rely on ranks sharing memory.
func ExampleWithConfig() {
	var t exampleT // in a test, its *testing.T
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		a, err := gex.Alloc[int](ctx, c.World(), mk.Host, 1)
		if err == nil && c.Rank() == 0 {
			_, mapped := gex.Direct(c, a.At(1, 0), 1)
			fmt.Println("rank 1's memory is mapped:", mapped)
		}
		return err
	}, gextest.WithConfig(gex.Config{RMAOverMessages: true}))
	// Output: rank 1's memory is mapped: false
}
