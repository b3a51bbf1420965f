package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/gogex/gogex/internal/core/settings"
)

// Origin is what started a process.
type Origin int

// The origins that [Detect] tells apart.
const (
	Alone       Origin = iota // nothing: the process is a job of one rank
	Gexrun                    // an agent of gexrun
	PMI                       // a launcher that speaks PMI-1
	PMIx                      // a launcher that speaks PMIx
	Environment               // RANK and WORLD_SIZE, from torchrun or anything else
)

// Detect says whose job this process belongs to, and which variable shows it. pmi and pmix say whether those
// protocols are on offer. Launchers nest, and a rank inherits the variables of them all; the innermost started it.
func Detect(pmi, pmix bool) (origin Origin, sign string, err error) {
	if sign = firstSet(settings.Rank, settings.Size, settings.LocalRank, settings.LocalSize, settings.BootFD); sign != "" {
		return Gexrun, sign, nil
	}
	sign = firstSet("WORLD_SIZE", "RANK")
	// A WORLD_SIZE of 1 that several processes have inherited must not make each a job.
	single := os.Getenv("WORLD_SIZE") == "1"
	switch {
	case sign != "" && (firstSet("TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE") != "" || !single && os.Getenv(settings.Secret) != ""):
		// torchrun starts no other launcher, and the secret has no other use.
		return Environment, sign, nil
	case pmix && (!pmi || os.Getenv("OMPI_COMM_WORLD_SIZE") != ""):
		// mpirun and hydra start their daemons with srun, whose own protocol's variables then reach the ranks.
		return PMIx, firstSet("OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMIX_NAMESPACE"), nil
	case pmi:
		return PMI, firstSet("PMI_SIZE", "PMI_FD", "PMI_PORT"), nil
	}
	if many := several("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"); many != "" {
		return 0, "", fmt.Errorf("%s says that an MPI launcher started this process, but it offers neither PMI_FD nor PMIx, "+
			"and each rank would run alone: pass on all of its variables, or start the program with gexrun", many)
	}
	many := several("SLURM_STEP_NUM_TASKS") // a batch script has SLURM_NTASKS too, but only a step's tasks have this
	if sign != "" && (!single || many == "") {
		return Environment, sign, nil
	}
	if many != "" {
		return 0, "", fmt.Errorf("%s says that srun started this process with no way to find the other ranks, and each "+
			"would run alone: use srun --mpi=pmi2 or --mpi=pmix, or gexrun", many)
	}
	return Alone, "", nil
}

// firstSet returns NAME=VALUE for the first of the variables that has a value.
func firstSet(names ...string) string {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return name + "=" + value
		}
	}
	return ""
}

// several is like firstSet, for counts other than 1.
func several(names ...string) string {
	for _, name := range names {
		if sign := firstSet(name); sign != "" && sign != name+"=1" {
			return sign
		}
	}
	return ""
}

// Number reads a variable that a launcher must have set.
func Number(name string, least, most int) (int, error) {
	if os.Getenv(name) == "" {
		return 0, fmt.Errorf("%s is not set", name)
	}
	return ParseNumber(name, os.Getenv(name), least, most)
}

// ParseNumber reads a number that a launcher has given under a name.
func ParseNumber(name, text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s=%.40q: want a number from %d to %d", name, text, least, most)
	}
	return n, nil
}

// Launcher is the key-value service of a launcher other than gexrun. Ranks use it to find one another, and to end as
// that launcher expects. Abort may be called at any time; the other methods have one caller at a time.
type Launcher interface {
	// Name names the launcher's protocol in an error, such as "PMI-1".
	Name() string
	// Place returns this rank's number and the job's size.
	Place() (rank, size int)
	// Put publishes a value of up to MaxValue bytes, which every rank can get after the next Fence. A key has up to
	// MaxKey letters, digits, dots and dashes, and a rank puts it once.
	Put(ctx context.Context, key string, value []byte) error
	// Fence returns once every rank has called it. After one that ctx has ended, only Abort and Close work.
	Fence(ctx context.Context) error
	// Get returns what rank put before an earlier Fence. For any other key it fails, under PMIx perhaps only when ctx ends.
	Get(ctx context.Context, rank int, key string) ([]byte, error)
	// Abort asks the launcher to end every rank, with code as the job's status. It returns once it has asked.
	Abort(code int, reason string)
	// Close tells the launcher that this process needs it no more, so that its exit counts as orderly.
	Close() error
}

// WhyDone returns, for a Launcher's call that ctx has ended, an error that is both the context's and its cause.
func WhyDone(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", cause, ctx.Err())
	}
	return context.Cause(ctx)
}

// Annotate is deferred by a Launcher's call, and puts a description of that before its error, if it has one.
func Annotate(err *error, format string, args ...any) {
	if *err != nil {
		*err = fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), *err)
	}
}
