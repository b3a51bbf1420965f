package launcher

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestDescriptionHidesTheSecret(t *testing.T) {
	t.Setenv("GEX_SECRET", "private")
	opts, err := parseOptions([]string{"-n", "1", "-conduit", "udp", "-t", "true"})
	if err != nil {
		t.Fatal(err)
	}
	if got := describe(opts, nil, nil); strings.Contains(got, "private") || !strings.Contains(got, "GEX_CONDUIT=udp") {
		t.Errorf("want the settings, and no secret: %s", got)
	}
}

func TestUsageHasEveryFlag(t *testing.T) {
	new(options).flags().VisitAll(func(f *flag.Flag) {
		if !regexp.MustCompile(`(?m)(^ |,) -` + f.Name + `[ ,]`).MatchString(Usage) {
			t.Errorf("gexrun -h lacks -%s", f.Name)
		}
	})
}

func TestPlacementInAnAllocation(t *testing.T) {
	const nodes, tasks, cpus = "n[08-10],login", "2(x3),1", "4(x3),2"
	for _, c := range []struct{ nodes, tasks, cpus, flags, want string }{
		{nodes, tasks, cpus, "", "n08:2 n09:2 n10:2 login:1"},
		{nodes, tasks, cpus, "-n 3", "n08:2 n09:1"},
		{nodes, tasks, cpus, "-n 9", "n08:4 n09:4 n10:1"},
		{nodes, tasks, cpus, "-n 16", "n08:4 n09:4 n10:4 login:4"},
		{nodes, tasks, cpus, "-N 2", "n08:2 n09:2"},
		{nodes, tasks, cpus, "-N 2 -n 6", "n08:3 n09:3"},
		{nodes, tasks, cpus, "-N 5", "-N 5: the allocation names only 4"},
		{nodes, tasks, cpus, "-n 3 -H login,n09", "login:2 n09:1"},
		{nodes, tasks, cpus, "-H login", "give the number of ranks"},
		{nodes, "1", cpus, "", "n08:4 n09:4 n10:4 login:2"},
		{"r[1-2]n[9-10,012]x", "1(x6)", "1(x6)", "", "r1n9x:1 r1n10x:1 r1n012x:1 r2n9x:1 r2n10x:1 r2n012x:1"},
		{nodes, "2(x3", cpus, "", `SLURM_TASKS_PER_NODE="2(x3": want counts`},
		{nodes, "0", cpus, "", "want counts"},
		{nodes, "1(x9999999)", cpus, "", "more than 1048576 nodes"},
		{nodes, "9999999(x4)", cpus, "", "give -n"},
		{nodes, tasks, "4", "", "want a count for each of 4 nodes"},
		{"n[1-", tasks, cpus, "", `SLURM_JOB_NODELIST="n[1-": want a list`},
		{"n[3-1]", tasks, cpus, "", "want a list"},
		{"n[a]", tasks, cpus, "", "want a list"},
		{"a,", tasks, cpus, "", "want a list"},
		{"n[1-99999999999]", tasks, cpus, "", "more than 1048576 nodes"},
		{strings.Repeat("[1]", 300), tasks, cpus, "", "a name of over 255"},
	} {
		for name, value := range map[string]string{
			"JOB_ID": "1", "JOB_NODELIST": c.nodes, "TASKS_PER_NODE": c.tasks, "JOB_CPUS_PER_NODE": c.cpus, "STEP_NUM_TASKS": "",
		} {
			t.Setenv("SLURM_"+name, value)
		}
		var hosts []spawn.Host
		opts, err := parseOptions(append(strings.Fields(c.flags), "true"))
		if err == nil {
			hosts, err = place(opts)
		}
		var got []string
		for _, h := range hosts {
			got = append(got, fmt.Sprintf("%s:%d", h.Name, h.Count))
		}
		if err == nil && strings.Join(got, " ") != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}
