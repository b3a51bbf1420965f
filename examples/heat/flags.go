package main

import (
	"flag"

	"github.com/gogex/gogex/examples/internal/spmd"
)

// maxSide keeps a grid, of which rank 0 holds four whole copies while it checks, to about 2 GiB.
const maxSide = 16384

type options struct {
	plate
	steps           int
	check           bool
	load, save, png string
}

// flags returns the options that the command line will set.
func flags() *options {
	o := new(options)
	flag.IntVar(&o.rows, "rows", 384, "rows of the grid")
	flag.IntVar(&o.cols, "cols", 512, "columns of the grid")
	flag.IntVar(&o.steps, "steps", 1500, "time steps")
	flag.BoolVar(&o.check, "check", true, "solve again on rank 0 alone, and compare")
	flag.StringVar(&o.load, "load", "", "start from the temperatures in this .npy `file`, of -rows by -cols")
	flag.StringVar(&o.save, "save", "", "save the final temperatures in this .npy `file`")
	flag.StringVar(&o.png, "png", "", "draw the final temperatures in this `file`")
	return o
}

func (o options) validate() error {
	switch {
	case o.rows < 1 || o.rows > maxSide:
		return spmd.Refuse("-rows is %d: want 1 to %d", o.rows, maxSide)
	case o.cols < 1 || o.cols > maxSide:
		return spmd.Refuse("-cols is %d: want 1 to %d", o.cols, maxSide)
	case o.steps < 1:
		return spmd.Refuse("-steps is %d: want at least 1", o.steps)
	}
	return nil
}
