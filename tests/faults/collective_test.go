package faults

import (
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestDeathWithinACollectiveOfSeveralSteps(t *testing.T) {
	t.Parallel()
	collector := testenv.Build(t, "tests/faults/testdata/collector")
	each := func(t *testing.T, run func(t *testing.T, call string) *job) {
		for _, call := range []string{"Agree", "Exchange", "GatherV", "ScatterV", "ReduceScatterV", "ReduceFunc"} {
			t.Run(call, func(t *testing.T) {
				j := run(t, call).finish(137)
				j.count("^lost 1: ", 4)
				j.count("^lost 0: ", 3)
				j.count("^works on 3$", 3)
			})
		}
	}
	for _, conduit := range []string{"smp", "udp"} {
		t.Run(conduit, func(t *testing.T) {
			each(t, func(t *testing.T, call string) *job {
				return launch(t, "GEX_CONDUIT="+conduit, "-keep-going", "-n", "5", collector, call)
			})
		})
	}
	t.Run("two hosts", func(t *testing.T) {
		n := testnet.New(t, testnet.Options{})
		each(t, func(t *testing.T, call string) *job {
			return start(t, n.Command(t.Context(), "a", gexrun(t), "-E", "GORACE", "-keep-going", "-n", "5", "-H", "a:4,b:1", collector, call))
		})
	})
}
