package faults

import (
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestFailureWithinAnAccumulate(t *testing.T) {
	t.Parallel()
	accumulator := testenv.Build(t, "tests/faults/testdata/accumulator")
	const (
		dead       = `^gexrun: rank 1.* was declared dead: `
		atOnce     = `^waited \d{1,4} ms`
		halfOfOnes = `^sums \[3 2] of 2 survivors$` // the victim has added to the first half
	)
	for _, meets := range []string{"accumulate", "atomic"} {
		t.Run("kill/"+meets, func(t *testing.T) {
			launch(t, "-keep-going", "-n", "3", accumulator, "kill", meets).finish(137, "^gexrun: ", halfOfOnes).count(atOnce, 2)
		})
		t.Run("stop/"+meets, func(t *testing.T) {
			t.Parallel()
			j := launch(t, hasty, "-keep-going", "-n", "3", accumulator, "stop", meets)
			j.finish(1, "^gexrun: ", dead, halfOfOnes)
		})
		t.Run("pause/"+meets, func(t *testing.T) {
			launch(t, "-n", "2", accumulator, "pause", meets).finish(0, "^lost 0 gained 0$")
		})
	}
	t.Run("stop/reported", func(t *testing.T) {
		t.Parallel()
		launch(t, soon, "-n", "2", accumulator, "stop", "accumulate").await(`rank 0 has waited .*gex\.Accumulate.*to finish an accumulate.*rank 1`, 1)
	})
	t.Run("stop/message", func(t *testing.T) { // the rank whose handler has to wait must not be the one that is given up
		t.Parallel()
		n := testnet.New(t, testnet.Options{})
		j := launchOn(t, n, "-keep-going", "-n", "3", "-H", "a:2,b:1", accumulator, "stop", "message")
		j.finish(1, "^gexrun: ", dead+".*to finish an accumulate", `^sums \[2 1] of 2 survivors$`)
	})
}
