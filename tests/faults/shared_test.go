package faults

import (
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestSharedFailureIsNotPrintedByEveryRank(t *testing.T) {
	victim := testenv.Build(t, "tests/faults/testdata/victim")
	for _, conduit := range []string{"smp", "udp"} {
		j := launch(t, "-n", "6", "-conduit", conduit, victim, "agreed", "error", "2")
		// On a busy machine a rank may not hear of the exit in time, and then prints for itself.
		if j.wait() != 1 || len(j.find(`^rank 2: gex: Agree: failed on rank 2: no input$`)) != 1 || len(j.find("no input")) > 4 {
			t.Errorf("over %s it printed:\n%s", conduit, j)
		}
	}
	// The others do not wait for good for a rank that goes on.
	if j := launch(t, "-n", "3", victim, "agreed", "none", "2"); j.wait() != 1 || len(j.find("failed on rank 2: no input")) == 0 {
		t.Errorf("it printed:\n%s", j)
	}
}
