package spawn

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gogex/gogex/cmd/gexrun/internal/hostfile"
)

// Allocation is the Slurm job that gexrun runs in. Its lists have an entry for each node.
type Allocation struct {
	Nodes       []string
	Tasks, CPUs []int
}

// InAllocation reports whether gexrun runs inside a Slurm job.
func InAllocation() bool {
	return os.Getenv("SLURM_JOB_ID") != "" && os.Getenv("SLURM_JOB_NODELIST") != ""
}

// ReadAllocation reads that job from Slurm's variables.
func ReadAllocation() (a *Allocation, err error) {
	a = &Allocation{}
	invalid := func(name string, err error) error {
		return fmt.Errorf("%s=%.100q: %w; give -spawner local or ssh to do without Slurm", name, os.Getenv(name), err)
	}
	if a.Nodes, err = hostfile.Expand(os.Getenv("SLURM_JOB_NODELIST")); err != nil {
		return nil, invalid("SLURM_JOB_NODELIST", err)
	}
	if a.CPUs, err = expandCounts(os.Getenv("SLURM_JOB_CPUS_PER_NODE")); err == nil && len(a.CPUs) != len(a.Nodes) {
		err = fmt.Errorf("want a count for each of %d nodes", len(a.Nodes))
	}
	if err != nil {
		return nil, invalid("SLURM_JOB_CPUS_PER_NODE", err)
	}
	if a.Tasks, err = expandCounts(os.Getenv("SLURM_TASKS_PER_NODE")); err != nil {
		return nil, invalid("SLURM_TASKS_PER_NODE", err)
	}
	if len(a.Tasks) != len(a.Nodes) { // they are those of a step on some of the nodes
		a.Tasks = a.CPUs
	}
	return a, nil
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// Size is the number of tasks on the first so many nodes, or on all for 0.
func (a *Allocation) Size(nodes int) int { return sum(a.Tasks[:a.first(nodes)]) }

func (a *Allocation) first(nodes int) int {
	if nodes == 0 {
		return len(a.Nodes)
	}
	return min(nodes, len(a.Nodes))
}

// Hosts has a slot for each task. For more ranks it has one for each CPU, and beyond that no limit.
func (a *Allocation) Hosts(ranks, nodes int) []hostfile.Host {
	list := make([]hostfile.Host, len(a.Nodes))
	tasks, cpus := a.Size(nodes), sum(a.CPUs[:a.first(nodes)])
	for i, name := range a.Nodes {
		list[i].Name = name
		if ranks <= tasks {
			list[i].Slots = a.Tasks[i]
		} else if ranks <= cpus {
			list[i].Slots = a.CPUs[i]
		}
	}
	return list
}

// Outside returns a host of the list that is not a node, if there is one.
func (a *Allocation) Outside(list []hostfile.Host) (name string, found bool) {
	nodes := slices.Sorted(slices.Values(a.Nodes))
	for _, h := range list {
		if _, is := slices.BinarySearch(nodes, h.Name); !is {
			return h.Name, true
		}
	}
	return "", false
}

// step returns srun's options for a step that covers the nodes, and how many tasks it has. Each task has all that the
// job has on its node.
func (a *Allocation) step(nodes []string) (options []string, tasks int) {
	// A step inherits the job's request for GPUs. It gets them all only with the job's tasks if they were asked for by
	// task, and only on the job's nodes if as a total. Slurm 22.05 deals out a total wrongly to a step that overlaps.
	byTask := os.Getenv("SLURM_GPUS_PER_TASK") != "" || strings.Contains(os.Getenv("SLURM_TRES_PER_TASK"), "gres")
	total := os.Getenv("SLURM_GPUS") != ""
	if byTask || total {
		nodes = a.Nodes
	}
	if tasks = len(nodes); byTask {
		tasks = a.Size(0)
	}
	options = []string{
		fmt.Sprint("--nodes=", len(nodes)), fmt.Sprint("--ntasks=", tasks), "--nodelist=" + strings.Join(nodes, ","),
		"--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--job-name=gexrun",
		"--kill-on-bad-exit=0", "--wait=0", "--no-kill", // the launcher decides what a lost host means
	}
	if !total || os.Getenv("SLURM_STEP_NUM_TASKS") != "" {
		options = append(options, "--overlap")
	}
	return options, tasks
}

// countEntry compiles on first use, so that agents and jobs outside Slurm start sooner.
var countEntry = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([1-9]\d{0,6})(?:\(x([1-9]\d{0,6})\))?$`) })

// expandCounts reads a list such as 2(x3),1.
func expandCounts(text string) (counts []int, err error) {
	if text == "" {
		return nil, nil
	}
	for entry := range strings.SplitSeq(text, ",") {
		match := countEntry().FindStringSubmatch(entry)
		if match == nil {
			return nil, errors.New("want counts such as 2(x3),1")
		}
		count, _ := strconv.Atoi(match[1])
		times, _ := strconv.Atoi(match[2])
		if times = max(times, 1); len(counts)+times > hostfile.MaxNames {
			return nil, hostfile.ErrTooMany
		}
		counts = append(counts, slices.Repeat([]int{count}, times)...)
	}
	return counts, nil
}
