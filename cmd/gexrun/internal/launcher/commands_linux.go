package launcher

import (
	"flag"
	"fmt"
	"io"
	"slices"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/bootstrap"
)

// A command is one part of the command line, with the program that its first word names.
type command struct {
	proto.Command
	source bool // Path is a Go package or file, to be built
}

const separator = ":"

// parseCommands reads the parts between colons, and adds up their ranks. args is the command line, and flags has read
// the first part's. A single part's Count is left for when the ranks are known.
func (o *options) parseCommands(args []string, flags *flag.FlagSet) error {
	const form = "as in gexrun -n 1 ./a : -n 3 ./b. To pass a colon to a program, put -- before that program"
	for ranks := o.ranks; ; {
		words, end := flags.Args(), slices.Index(flags.Args(), separator)
		if before := len(args) - len(words) - 1; end < 0 || before >= 0 && args[before] == "--" {
			end = len(words)
		}
		part, last := len(o.commands)+1, end == len(words)
		switch {
		case part == 1 && last:
			o.commands = []command{{Command: proto.Command{Args: words}}}
			return nil
		case end == 0:
			return fmt.Errorf("part %d of the command line has no program: give one on each side of a colon, %s", part, form)
		case ranks < 1:
			return fmt.Errorf("part %d of the command line needs -n, with at least 1 rank, %s", part, form)
		case part > 1:
			o.ranks += min(ranks, bootstrap.MaxRanks+1)
		}
		if o.ranks > bootstrap.MaxRanks {
			return fmt.Errorf("the parts of the command line have over %d ranks together", bootstrap.MaxRanks)
		}
		if o.commands = append(o.commands, command{Command: proto.Command{Args: words[:end], First: o.ranks - ranks, Count: ranks}}); last {
			return nil
		}
		args, flags = words[end+1:], flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.IntVar(&ranks, "n", 0, "")
		flags.IntVar(&ranks, "np", 0, "")
		if err := flags.Parse(args); err != nil {
			return fmt.Errorf("part %d of the command line: %s; a later part takes only -n, and other flags go first, %s", part+1, err.Error(), form)
		}
	}
}

// find looks for the program. It need not be here if only other hosts run it.
func (c *command) find(hosts []spawn.Host, ship bool) error {
	runsHere := slices.ContainsFunc(hosts, func(h spawn.Host) bool {
		from, to := c.Among(h.First, h.Count)
		return !h.Remote && from < to
	})
	found, err := findProgram(c.Args[0])
	if proto.StatusOf(err) == proto.ExitNotFound && !ship && !runsHere {
		found, err = program{path: c.Args[0]}, nil
	}
	c.Path, c.source = found.path, found.source
	return err
}
