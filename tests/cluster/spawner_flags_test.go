//go:build linux

package cluster

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// flagCase is a script that shows a flag at work, or refused by name. "$@" runs examples/heat.
// The flags share jobs, which are slow to start.
type flagCase struct {
	flags   string
	spawner string // empty for both
	script  string
	status  int
	want    string
}

var flagCases = []flagCase{
	{"-n -H -label -spawner", "", `gexrun -spawner $spawner -n 3 -H b:1,a:2 -label uname -n | sort | xargs`, 0, `^\[0] b \[1] a \[2] a\n$`},
	{
		"-np -hostfile -N", "", `printf 'b\na\n' >hosts; gexrun -spawner $spawner -np 2 -hostfile hosts -N 1 uname -n`,
		0, "^b\nb\n$",
	},
	{"-N", "slurm", `gexrun -N 1 uname -n`, 0, "^a\na\n$"},
	{"-N", "mpi", `gexrun -spawner mpi -n 2 -N 1 true`, 2, "-N with -spawner mpi needs -H"},
	{
		"-c -E -conduit -v", "", `X='a "b"' gexrun $job -c 1 -E X -conduit ibv -v sh -c 'echo "$(nproc) $X $GEX_CONDUIT $GEX_VERBOSE"'`,
		0, `(?s)ranks 2 to 2 on b(.*\n1 a "b" ibv 1){3}`,
	},
	{
		"-keep-going", "", `gexrun $job -keep-going sh -c 'test $GEX_RANK = 2 && exit 3; sleep 0.7; echo $GEX_KEEP_GOING'`,
		3, `^gexrun: rank 2 exited with status 3, on b\n1\n1\n$`,
	},
	{
		"-trace -cpuprofile", "", `gexrun $job -trace t.json -cpuprofile p "$@" >/dev/null && ls p | xargs && grep -c '"name":"Client.Close"' t.json && tail -1 t.json`,
		0, `^rank-0.pprof rank-1.pprof rank-2.pprof\n[1-9]\d*\n.*"ranks":3,"events":[1-9].*"messages":[1-9]`,
	},
	{"-n", "mpi", `gexrun -spawner mpi -H a,b -n 1 echo x : -n 2 uname -n | sort | xargs`, 0, "^a b x\n$"},
	{"-n", "slurm", `gexrun -n 1 echo x : -n 2 uname -n | sort | xargs`, 0, "^a b x\n$"},
	{ // srun waits for its turn, as on a busy cluster
		"-n", "slurm", `GEX_SRUN_OPTIONS="--prolog=$PWD/slow"; export GEX_SRUN_OPTIONS; printf '#!/bin/sh\nsleep 2\n' >slow; chmod +x slow
		GEX_JOIN_TIMEOUT=500ms gexrun -n 1 true; gexrun -n 1 uname -n`,
		0, `(?s)none for 500ms \(GEX_JOIN_TIMEOUT\).*\na\n$`,
	},
	{
		"-grace", "", `gexrun $job -grace 300ms sh -c 'trap "" TERM; touch $GEX_RANK; sleep 50' &
		until [ -e 0 ] && [ -e 2 ]; do sleep 0.05; done; kill $!; wait $!`,
		143, "not ended 300ms after SIGTERM",
	},
	{"-timeout", "", `gexrun $job -timeout 1s sleep 50`, 124, "gexrun: timeout: "},
	{"-version", "", `gexrun $job -version touch ran && ! test -e ran`, 0, `^gexrun \S+ \(.*wire version \d+\)\n$`},
	{"-t", "slurm", `gexrun -t touch ran && ! ls ran`, 0, `(?s)with srun --nodes=2 .*ranks 0 to 1 on a.*ranks 2 to 2 on b`},
	{"-t", "mpi", `gexrun -spawner mpi -n 3 -t touch ran && ! ls ran`, 0, `(?s)--bind-to none -n 3\n.*ranks 0 to 2 on the hosts that mpirun`},
	{
		"-ship", "slurm", `cp "$(command -v gexrun)" /bin/uname "$hidden"; export PATH=/usr/bin:/bin TMPDIR=$PWD
		"$hidden/gexrun" "$hidden/uname"; "$hidden/gexrun" -ship "$hidden/uname" -n | sort | xargs; ls`,
		0, `(?s)no gexrun at .* use -ship.*\na a b\n$`,
	},
	{"-ship", "mpi", `gexrun $job -ship true`, 2, "-ship does not work with -spawner mpi"},
}

// testFlags takes the flags from gexrun -h, which a test of package launch holds to be complete.
func (b spawnerBed) testFlags(t *testing.T) {
	var covered []string
	for _, c := range flagCases {
		if c.spawner == "" || c.spawner == b.name {
			covered = append(covered, strings.Fields(c.flags)...)
			t.Run(c.flags, func(t *testing.T) { b.expect(t, c.status, c.want, c.script, heat(t)...) })
		}
	}
	usage := b.expect(t, 0, "\n  -n, -np ", "gexrun -h").output
	for _, match := range regexp.MustCompile(`(?m)(?:^ |,) (-[\w-]+)`).FindAllStringSubmatch(usage, -1) {
		if !slices.Contains(covered, match[1]) {
			t.Errorf("no case shows that %s works under -spawner %s, or is refused by name", match[1], b.name)
		}
	}
}
