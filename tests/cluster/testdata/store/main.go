// Store drives a launcher's key-value service directly, further than a job does, and prints "rank R of N agrees".
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/pmi"
	"github.com/gogex/gogex/internal/bootstrap/pmix"
	"github.com/gogex/gogex/tests/internal/must"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	l := must.Get(open(ctx))
	must.Do(errors.Join(exchange(ctx, l), l.Close()))
	rank, size := l.Place()
	fmt.Printf("rank %d of %d agrees%v\n", rank, size, surviveFault())
}

func open(ctx context.Context) (bootstrap.Launcher, error) {
	if pmi.Present() {
		return pmi.Open(ctx)
	}
	return pmix.Open(ctx)
}

func value(rank, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(rank)}).Read(data)
	return data
}

func exchange(ctx context.Context, l bootstrap.Launcher) error {
	rank, size := l.Place()
	for _, n := range []int{0, 1, 1000, bootstrap.MaxValue} {
		key := fmt.Sprintf("pmix.-%0*d", bootstrap.MaxKey-len("pmix.-"), n)
		if err := errors.Join(l.Put(ctx, key, value(rank, n)), l.Fence(ctx)); err != nil {
			return err
		}
		for other := range size {
			if got, err := l.Get(ctx, other, key); err != nil || !bytes.Equal(got, value(other, n)) {
				return errors.Join(err, fmt.Errorf("rank %d got %d bytes for rank %d's %d", rank, len(got), other, n))
			}
		}
	}
	// Open MPI 5 would wait for the key of a rank on another host.
	if _, err := l.Get(ctx, rank^1, "absent"); err == nil || ctx.Err() != nil {
		return errors.Join(err, errors.New("a key that nobody put must fail, and at once"))
	}
	return l.Fence(ctx)
}

// surviveFault shows that Go still handles SIGSEGV.
func surviveFault() (mark string) {
	defer func() { _, mark = recover(), "." }()
	return *(*string)(nil)
}
