package launcher

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/cmd/gexrun/internal/hostfile"
	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/stop"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/core/version"
)

// Usage is the text of gexrun -h.
var Usage = `usage: gexrun -n N [flags] [--] PROGRAM [ARG...]
       gexrun -n N [flags] PROGRAM [ARG...] : -n N PROGRAM [ARG...] ...
       gexrun status [-stacks] [PID]
       gexrun -version

PROGRAM is an executable, or a Go main package or file, which is built first.
Colons join several programs in one job, whose ranks are numbered in that order.
gexrun status says what the ranks of your running job are doing.

  -n, -np N       ranks; in a batch system's allocation, its slots by default
  -H a,b:4        hosts, with optional slots; may be repeated; also as
                  'n[01-04,07]' or ssh://me@a:2222
  -hostfile F     the same, from a file
  -N N            hosts to use: the first N
  -ship           copy gexrun and the program to the hosts first
  -c N            CPUs bound to each rank
  -E A,B          variables to pass on, or NAME=VALUE to set one; may be repeated
  -conduit NAME   auto, smp, ofi, ibv, udp, or another that the program imports
  -spawner NAME   local, ssh, slurm or mpi; by default, slurm in an allocation,
                  and otherwise ssh for every host but this one
  -label          prefix each output line with "[rank] "
  -timeout D      after D, such as 90s or 10m, say what each rank is doing
                  and end the job with status 124
  -grace D        after a signal, how long ranks that catch it have to save
                  their work; 30s. A second Ctrl-C ends them at once
  -keep-going     when a rank fails, give the others errors and let them run
  -trace FILE     write a timeline of all ranks, for Perfetto
  -cpuprofile DIR write each rank's CPU profile there, on its host
  -v              say what runs where, on which conduit, and how each rank ends
  -t              say what would run, and do not run it
  -version        ` + version.Usage + `
`

type options struct {
	ranks, hosts, cpus       int
	spawner                  string            // empty: chosen for each host
	allocation               *spawn.Allocation // only with Slurm
	hostList                 []hostfile.Host
	hostFile                 string
	named                    []hostfile.Host // see namedHosts
	namedBy                  string
	ship, keepGoing          bool
	peerTimeout, joinTimeout time.Duration
	batch                    *batchJob // unless the user has named hosts
	label, verbose, dryRun   bool
	timeout, grace           time.Duration
	env                      []string // NAME=value for what every rank must see, wherever it runs
	commands                 []command
	commandLine              []string // from the first program on
	trace                    tracing
	conduit, cpuProfile      string
	passed                   []string // the names given to -E
	assigned                 []string // and its NAME=value
	version                  bool
}

func (o *options) spawning() spawn.Config {
	return spawn.Config{Name: o.spawner, Allocation: o.allocation, Ranks: o.ranks, Ship: o.ship, Timeout: o.timeout, Patience: o.joinTimeout}
}

// flags returns every flag, bound to o.
func (o *options) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("gexrun", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&o.ranks, "n", 0, "")
	flags.IntVar(&o.ranks, "np", 0, "")
	flags.IntVar(&o.hosts, "N", 0, "")
	flags.IntVar(&o.cpus, "c", 0, "")
	flags.StringVar(&o.conduit, "conduit", "", "")
	flags.StringVar(&o.spawner, "spawner", "", "")
	flags.StringVar(&o.hostFile, "hostfile", "", "")
	flags.BoolVar(&o.ship, "ship", false, "")
	flags.Func("H", "", func(list string) error {
		hosts, err := hostfile.ParseList(list)
		if o.hostList = append(o.hostList, hosts...); len(o.hostList) > hostfile.MaxNames {
			return hostfile.ErrTooMany
		}
		return err
	})
	flags.BoolVar(&o.keepGoing, "keep-going", false, "")
	flags.StringVar(&o.trace.path, "trace", "", "")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "")
	flags.BoolVar(&o.label, "label", false, "")
	flags.BoolVar(&o.verbose, "v", false, "")
	flags.BoolVar(&o.dryRun, "t", false, "")
	flags.BoolVar(&o.version, "version", false, "")
	o.grace = stop.Grace
	for name, d := range map[string]*time.Duration{"timeout": &o.timeout, "grace": &o.grace} {
		flags.Func(name, "", func(text string) (err error) {
			if *d, err = time.ParseDuration(text); err != nil || *d < 0 {
				return errors.New("want a duration with a unit, such as 90s or 10m")
			}
			return nil
		})
	}
	flags.Func("E", "", func(text string) error {
		list, _, assigns := strings.Cut(text, "=")
		names := strings.Split(list, ",")
		if slices.Contains(names, "") || strings.ContainsAny(list, " \t") || assigns && len(names) > 1 {
			return errors.New("want names of variables with commas between them, such as A,B, or one NAME=VALUE")
		}
		if assigns {
			o.assigned = append(o.assigned, text)
		} else {
			o.passed = append(o.passed, names...)
		}
		return nil
	})
	return flags
}

func parseOptions(args []string) (*options, error) {
	o := &options{}
	flags := o.flags()
	if err := flags.Parse(args); err != nil {
		return nil, fmt.Errorf("%w; see gexrun -h", err)
	} else if o.version {
		return o, nil
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	o.commandLine = flags.Args()

	counted := given["n"] || given["np"]
	if counted && (o.ranks < 1 || o.ranks > bootstrap.MaxRanks) {
		return nil, fmt.Errorf("-n %d: want 1 to %d ranks", o.ranks, bootstrap.MaxRanks)
	}
	switch err := o.parseCommands(args, flags); {
	case err != nil:
		return nil, err
	case given["N"] && o.hosts < 1:
		return nil, fmt.Errorf("-N %d: want at least 1 host", o.hosts)
	case counted && o.hosts > o.ranks:
		return nil, fmt.Errorf("-N %d: want 1 to %d hosts, since each needs a rank", o.hosts, o.ranks)
	case given["H"] && given["hostfile"]:
		return nil, errors.New("give -H or -hostfile, not both")
	case given["hostfile"] && o.hostFile == "":
		return nil, errors.New("-hostfile: the file's name is empty")
	case given["c"] && o.cpus < 1:
		return nil, fmt.Errorf("-c %d: want at least 1 CPU for each rank", o.cpus)
	case given["conduit"] && strings.TrimSpace(o.conduit) == "": // only the program knows which names it has
		return nil, errors.New("-conduit needs a name, such as auto, smp, ofi, ibv or udp")
	case given["spawner"] && !slices.Contains(spawn.Names, o.spawner):
		return nil, fmt.Errorf("-spawner %q: want local, ssh, slurm or mpi", o.spawner)
	case o.ship && o.spawner == spawn.MPI:
		return nil, errors.New("-ship does not work with -spawner mpi, as mpirun cannot copy gexrun to the hosts; " +
			"install it there, or use -spawner ssh")
	}
	switch err := o.adoptAllocation(); {
	case err != nil:
		return nil, err
	case o.ranks == 0:
		return nil, errors.New("give the number of ranks before the program, as in gexrun -n 4 ./program; see gexrun -h")
	case o.ranks > bootstrap.MaxRanks:
		return nil, fmt.Errorf("the allocation has %d tasks: give -n, with at most %d ranks", o.ranks, bootstrap.MaxRanks)
	case len(o.commandLine) == 0:
		return nil, errors.New("give a program to run, as in gexrun -n 4 ./program; see gexrun -h")
	case len(o.commands) == 1:
		o.commands[0].Count = o.ranks
	}
	fromFlags, err := o.observing(given)
	if err != nil {
		return nil, err
	}
	if o.conduit != "" {
		fromFlags = slices.Insert(fromFlags, 0, "GEX_CONDUIT="+o.conduit)
	}
	if given["keep-going"] {
		fromFlags = append(fromFlags, "GEX_KEEP_GOING="+map[bool]string{false: "0", true: "1"}[o.keepGoing])
	}
	o.env = passedEnvironment(o.passed)
	for _, entry := range append(o.assigned, fromFlags...) { // one by one, so that the last of a name counts
		o.env = proc.Overlay(o.env, []string{entry})
	}
	values, err := settings.Resolve(settings.Values{}, o.env)
	o.peerTimeout, o.joinTimeout, o.keepGoing = values.PeerTimeout, values.JoinTimeout, values.KeepGoing
	if o.verbose {
		o.env = proc.Overlay(o.env, []string{"GEX_VERBOSE=1"})
	}
	return o, err
}

// passedEnvironment returns the GEX_* settings and the variables named with -E.
func passedEnvironment(names []string) []string {
	var env []string
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if (strings.HasPrefix(name, "GEX_") || slices.Contains(names, name)) && !slices.Contains(proto.PlaceVariables, name) {
			env = append(env, entry)
		}
	}
	for _, name := range names {
		if _, ok := os.LookupEnv(name); !ok {
			fmt.Fprintf(os.Stderr, "gexrun: warning: -E names %s, which is not set\n", name)
		}
	}
	return env
}
