package collective

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/group"
	"github.com/gogex/gogex/internal/wire"
)

func TestOnlyMembersAreHeardOnATeamThatClosedWhileLeaving(t *testing.T) {
	defer liveBytes()
	synctest.Test(t, func(t *testing.T) {
		const key, member, stranger = 2, 1, 2
		s := simulate(3)
		defer s.close(t)
		job := s.worlds[0].job
		team := job.NewTeam(nil, key, group.First(2), Placement{})
		job.leavingTeams()
		team.shut(errTeamClosed)

		heard := func(sender int) bool {
			r := engine.Request{Handler: wire.TeamParted}
			r.SetArgs(0, key, 1, uint64(sender), uint64(withoutMeeting))
			s.worlds[sender].job.engine.Post(0, &r)
			for moved := true; moved; moved = s.network.step() {
				time.Sleep(200 * time.Microsecond) // outlasts a sleep for the progress lock
				synctest.Wait()
			}
			return team.parted[withoutMeeting].Load() != nil
		}
		if heard, err := heard(stranger), job.engine.Err(stranger); heard || !errors.Is(err, engine.ErrMalformed) {
			t.Errorf("a stranger: heard %v, error %v; want it refused", heard, err)
		}
		if heard, err := heard(member), job.engine.Err(member); !heard || err != nil {
			t.Errorf("a member: heard %v, error %v; want it heard", heard, err)
		}
	})
}
