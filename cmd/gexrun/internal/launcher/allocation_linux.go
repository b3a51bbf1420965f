package launcher

import (
	"errors"
	"fmt"
	"os"

	"github.com/gogex/gogex/cmd/gexrun/internal/hostfile"
	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
)

// adoptAllocation makes Slurm the spawner inside its allocation. It takes the number of ranks from any batch system's, if
// none is given.
func (o *options) adoptAllocation() error {
	switch {
	case o.spawner == spawn.Slurm && !spawn.InAllocation():
		return errors.New("-spawner slurm: there is no allocation (SLURM_JOB_ID and SLURM_JOB_NODELIST); run gexrun under salloc or sbatch")
	case o.spawner == spawn.Local:
		return nil
	case !spawn.InAllocation():
		return o.adoptBatchJob()
	case o.spawner == spawn.SSH, o.spawner == spawn.MPI && o.ranks > 0:
		return nil
	}
	a, err := spawn.ReadAllocation()
	if err != nil {
		return err
	}
	list, source, err := o.namedHosts()
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	name, outside := a.Outside(list)
	switch tasks := os.Getenv("SLURM_STEP_NUM_TASKS"); {
	case outside && o.spawner == spawn.Slurm:
		return fmt.Errorf("%s: %s is not a node of this allocation, which has %s", source, name, os.Getenv("SLURM_JOB_NODELIST"))
	case outside:
		return nil
	case o.spawner == "" && tasks != "" && tasks != "1":
		return fmt.Errorf("srun has started %s tasks, and each would run the whole job: run gexrun without srun. "+
			"For a job in each task give -spawner local, and in a shell from srun --pty, -spawner slurm", tasks)
	case o.spawner == "":
		o.spawner = spawn.Slurm
	}
	if o.spawner == spawn.Slurm {
		o.allocation = a
	}
	if o.ranks == 0 && list == nil {
		o.ranks = a.Size(o.hosts)
	}
	return nil
}

// A batchJob is the allocation of a system other than Slurm.
type batchJob struct {
	system hostfile.BatchSystem
	hosts  []hostfile.Host
}

func (b *batchJob) String() string {
	return fmt.Sprintf("the allocation of %s (%s)", b.system.Name, b.system.Variable)
}

// signOfUnlistedJob says what shows that gexrun runs in a batch job, if anything does.
func signOfUnlistedJob() string {
	if variable := hostfile.SignOfBatchJob(); variable != "" {
		return variable + " is set"
	}
	if os.Getenv("JOB_ID") == "" && proc.HasAncestor("sge_shepherd") { // qlogin's shell has none of the job's variables
		return "this is a job of Grid Engine"
	}
	return ""
}

// adoptBatchJob takes the hosts too, unless the user has named some. mpirun is given them, as it may be built without that system.
func (o *options) adoptBatchJob() error {
	system, found := hostfile.InBatchJob()
	var sign string
	if !found && o.spawner == "" {
		sign = signOfUnlistedJob()
	}
	if !found && sign == "" {
		return nil
	}
	switch list, source, err := o.namedHosts(); {
	case err != nil:
		return fmt.Errorf("%s: %w", source, err)
	case list != nil:
		return nil
	case !found:
		fmt.Fprintf(os.Stderr, "gexrun: warning: %s, but gexrun cannot tell that job's hosts, so all ranks run on this one; "+
			"name the hosts with -H or -hostfile, or give -spawner local\n", sign)
		return nil
	}
	self, err := os.Hostname()
	if err != nil {
		return err
	}
	b := &batchJob{system: system}
	if b.hosts, err = system.Hosts(self); err != nil {
		remedy := "name hosts with -H, or give -spawner local"
		if errors.Is(err, os.ErrNotExist) {
			remedy = "run gexrun on the job's first host, " + remedy
		}
		return fmt.Errorf("%v: %w; %s", b, err, remedy)
	}
	if o.ranks == 0 {
		for i, h := range b.hosts {
			if o.hosts == 0 || i < o.hosts {
				o.ranks += h.Slots
			}
		}
	}
	o.batch = b
	return nil
}
