package faults

import (
	"testing"

	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestSoundRanksAreNeitherKilledNorLeftWaiting(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		scenario, conduit, ranks string
		status                   int
		line                     string
		times                    int
	}{
		{"late", "smp", "2", 0, "dead", 0},
		{"backlog", "smp", "2", 0, "dead", 0},
		{"backlog", "udp", "2", 0, "dead", 0},
		{"slow-backlog", "smp", "2", 0, "dead", 0},
		{"slow-backlog", "udp", "2", 0, "dead", 0},
		{"slow-replies", "udp", "2", 0, "dead", 0},
		{"handler", "udp", "2", 1, "^lost 0, and shrunk to 1$", 1},
		{"signals", "smp", "3", 137, "^lost 2, and shrunk to 2$|^signalled 2$", 3},
		{"grid", "smp", "4", 137, "^lost 3, and shrunk to 3$", 3},
	} {
		t.Run(c.scenario+"/"+c.conduit, func(t *testing.T) {
			t.Parallel()
			launch(t, "GEX_PEER_TIMEOUT=1s", "GEX_JOIN_TIMEOUT=1s", "-keep-going", "-conduit", c.conduit, "-n", c.ranks, victim(t), c.scenario).
				finish(c.status).count(c.line, c.times)
		})
	}
}

func TestRankThatIsBusyWithANeighbourIsNotGivenUpByAnotherHost(t *testing.T) {
	t.Parallel()
	launchOn(t, testnet.New(t, testnet.Options{}), "-n", "3", "-H", "a:2,b:1", victim(t), "slow-neighbour").finish(0).count("dead", 0)
}

func TestRankThatANewServerMissesIsFenced(t *testing.T) {
	t.Parallel()
	plainJob(t, testnet.New(t, testnet.Options{}), "aaa", victim(t), "zombie").finish(0, "^afterwards 0$")
}
