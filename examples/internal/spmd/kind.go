package spmd

import (
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// MainOnKind is Main for a program that works on one device, which the flag -kind names. It closes the kind once run has
// succeeded, and with it the streams, kernels and buffers that are left.
func MainOnKind(name string, run func(context.Context, *gex.Client, *mk.Kind) error) {
	spec := flag.String("kind", "emu", "a device such as cuda:1, or a class, whose devices a host's ranks share out")
	Main(name, func(ctx context.Context, c *gex.Client) error {
		kind, err := open(*spec, c.LocalRank())
		if err != nil {
			return err
		}
		if err := run(ctx, c, kind); err != nil {
			return err
		}
		return kind.Close()
	})
}

func open(spec string, localRank int) (*mk.Kind, error) {
	if strings.Contains(spec, ":") {
		return mk.Open(spec)
	}
	count, err := mk.Count(spec)
	if err != nil {
		return nil, err
	}
	return mk.Open(fmt.Sprintf("%s:%d", spec, localRank%max(count, 1)))
}

// Compare returns an error that names the first element of a result that is not the serial run's.
func Compare[T comparable](result mk.Buf[T], serial []T) error {
	got := make([]T, len(serial))
	if err := mk.Copy(mk.Of(got), result); err != nil {
		return err
	}
	for i := range got {
		if got[i] != serial[i] {
			return fmt.Errorf("element %d is %v, and the serial run gives %v", i, got[i], serial[i])
		}
	}
	return nil
}
