package main

import (
	"flag"
	"fmt"
	"io"
	"os"
)

// maxSide keeps a grid, of which rank 0 holds three whole copies while it checks, to about 2 GiB.
const maxSide = 16384

type options struct {
	plate
	steps int
	check bool
	png   string
}

func (o *options) flagSet(output io.Writer) *flag.FlagSet {
	flags := flag.NewFlagSet("heat", flag.ContinueOnError)
	flags.SetOutput(output)
	flags.IntVar(&o.rows, "rows", 384, "rows of the grid; at least one for each rank")
	flags.IntVar(&o.cols, "cols", 512, "columns of the grid")
	flags.IntVar(&o.steps, "steps", 1500, "time steps")
	flags.BoolVar(&o.check, "check", true, "solve again on rank 0 alone, and compare")
	flags.StringVar(&o.png, "png", "", "write the final temperatures to this `file`")
	return flags
}

func printUsage() {
	fmt.Println("usage: gexrun -n RANKS heat [flags]")
	new(options).flagSet(os.Stdout).PrintDefaults()
}

func parseFlags(args []string, ranks int) (options, error) {
	var o options
	flags := o.flagSet(io.Discard)
	err := flags.Parse(args)
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.rows < 1 || o.rows > maxSide:
		err = fmt.Errorf("-rows is %d: want 1 to %d", o.rows, maxSide)
	case o.cols < 1 || o.cols > maxSide:
		err = fmt.Errorf("-cols is %d: want 1 to %d", o.cols, maxSide)
	case o.steps < 1:
		err = fmt.Errorf("-steps is %d: want at least 1", o.steps)
	case o.rows < ranks:
		err = fmt.Errorf("%d ranks cannot share %d rows: raise -rows or use fewer ranks", ranks, o.rows)
	}
	return o, err
}
