package hostfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// enterJob leaves only these of the batch systems' variables set. A value with a line's end goes in a file, which the
// variable names.
func enterJob(t *testing.T, variables map[string]string) {
	t.Helper()
	for _, system := range BatchSystems {
		t.Setenv(system.Variable, "")
	}
	for name := SignOfBatchJob(); name != ""; name = SignOfBatchJob() {
		t.Setenv(name, "")
	}
	for name, value := range variables {
		if strings.Contains(value, "\n") {
			file := filepath.Join(t.TempDir(), name)
			if err := os.WriteFile(file, []byte(value), 0o600); err != nil {
				t.Fatal(err)
			}
			value = file
		}
		t.Setenv(name, value)
	}
}

func TestEachBatchSystemsList(t *testing.T) {
	twoAndOne := []Host{{Name: "p", Slots: 2}, {Name: "q", Slots: 1}}
	for name, c := range map[string]struct {
		variables map[string]string
		want      []Host
	}{
		"PBS, with chunks apart":       {map[string]string{"PBS_NODEFILE": "p\nq\np\n"}, twoAndOne},
		"PBS, without mpiprocs":        {map[string]string{"PBS_NODEFILE": "p\nq\n"}, []Host{{Name: "p", Slots: 1}, {Name: "q", Slots: 1}}},
		"Grid Engine, with two queues": {map[string]string{"PE_HOSTFILE": "p 1 x@p UNDEFINED\nq 1 x@q 0,0:0,1\np 1 y@p <NULL>\n"}, twoAndOne},
		"LSF, with a host twice":       {map[string]string{"LSB_MCPU_HOSTS": "p 1 q 1 p 1 "}, twoAndOne},
		"LSF, with only its file":      {map[string]string{"LSB_DJOB_HOSTFILE": "p\np\nq\n"}, twoAndOne},
		"LSF, away from its file":      {map[string]string{"LSB_MCPU_HOSTS": "p 2 q 1", "LSB_DJOB_HOSTFILE": "missing"}, twoAndOne},
		"OAR":                          {map[string]string{"OAR_NODEFILE": "p\np\nq\n"}, twoAndOne},
		"Cobalt, which has no slots":   {map[string]string{"COBALT_NODEFILE": "p\nq\n"}, []Host{{Name: "p"}, {Name: "q"}}},
	} {
		t.Run(name, func(t *testing.T) {
			enterJob(t, c.variables)
			system, found := InBatchJob()
			if !found {
				t.Fatal("no job is found")
			}
			if got, err := system.Hosts("self"); err != nil || !slices.Equal(got, c.want) || !strings.HasPrefix(name, system.Name) {
				t.Errorf("%s gave %v, %v; want %v", system.Name, got, err, c.want)
			}
		})
	}
}

func TestAJobWithoutAListLeavesASign(t *testing.T) {
	for _, name := range []string{"PBS_JOBID", "LSB_JOBID", "OAR_JOB_ID", "FLUX_URI", "COBALT_JOBID", "LOADL_HOSTFILE"} {
		enterJob(t, map[string]string{name: "1"})
		if _, found := InBatchJob(); found || SignOfBatchJob() != name {
			t.Errorf("%s: found %v, with the sign %q", name, found, SignOfBatchJob())
		}
	}
}
