package faults

import (
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestLocksAndPostsWhenARankFails(t *testing.T) {
	t.Parallel()
	testenv.Linux(t)
	locker := testenv.Build(t, "tests/faults/testdata/locker")
	for role, want := range map[string]string{
		"holder": `gex: Lock of lock 0 on rank 0: its holder is dead: rank 2 failed`,
		"home":   `gex: Lock of lock 0 on rank 2: rank 2 failed`,
		"waiter": `<nil>$`,
		"poster": `gex: Func.Quiesce: .*rank 2 failed`,
	} {
		for _, job := range [][2]string{{"kill", "udp"}, {"stop", "smp"}} {
			t.Run(role+"/"+job[0], func(t *testing.T) {
				t.Parallel()
				launch(t, hasty, "-n", "3", "-keep-going", "-conduit", job[1], locker, job[0], role).await("^rank 1 got "+want, 1)
			})
		}
	}
}
