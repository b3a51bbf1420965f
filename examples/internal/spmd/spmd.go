// Package spmd has what the examples share around their work: one refusal for a whole job, a clock, and the choice of a device.
package spmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

type refusal struct{ error }

// Refuse returns an error that Main prints once, with exit status 2.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Main is gex.Main for a program that takes flags and no other arguments. It parses flag.CommandLine.
func Main(name string, run func(context.Context, *gex.Client) error) {
	MainWithArgs(name, "", run)
}

// MainWithArgs is Main for a program that takes arguments, unless usage is empty. That follows "[flags]" in the help.
func MainWithArgs(name, usage string, run func(context.Context, *gex.Client) error) {
	flag.CommandLine.Init(name, flag.ContinueOnError)
	flag.CommandLine.SetOutput(io.Discard)
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		err := flag.CommandLine.Parse(os.Args[1:])
		switch {
		case errors.Is(err, flag.ErrHelp):
			if c.Rank() == 0 {
				fmt.Printf("usage: gexrun -n RANKS %s [flags]%s\n", name, usage)
				flag.CommandLine.SetOutput(os.Stdout)
				flag.PrintDefaults()
			}
			return nil
		case err != nil:
			err = Refuse("%v (-h lists the flags)", err)
		case flag.NArg() > 0 && usage == "":
			err = Refuse("unexpected argument %q (-h lists the flags)", flag.Arg(0))
		default:
			err = run(ctx, c)
		}
		if errors.As(err, new(refusal)) {
			c.Abortf(2, "%s: %v", name, err)
		}
		return err
	})
}

// Alloc is gex.Alloc on every rank's host, with the error of Remedy.
func Alloc[T any](ctx context.Context, c *gex.Client, n int, remedy string) (*gex.Array[T], error) {
	array, err := gex.Alloc[T](ctx, c.World(), mk.Host, n)
	return array, Remedy(err, remedy)
}

// Remedy takes the error of making an array. That fails on all ranks or none, so a lack of memory is a refusal, which
// ends with the remedy.
func Remedy(err error, remedy string) error {
	if errors.Is(err, mk.ErrNoMemory) {
		return Refuse("%v; %s", err, remedy)
	}
	return err
}

// A Clock adds up the time that a job spends in Time.
type Clock struct{ time.Duration }

// Time runs work on every rank, and counts from when all have come until all have finished.
func (k *Clock) Time(ctx context.Context, c *gex.Client, work func() error) error {
	if err := c.World().Barrier(ctx); err != nil {
		return err
	}
	start := time.Now()
	if err := work(); err != nil {
		return err
	}
	err := c.World().Barrier(ctx)
	k.Duration += time.Since(start)
	return err
}
