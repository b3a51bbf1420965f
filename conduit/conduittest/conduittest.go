// Package conduittest checks that a conduit keeps the promises of package conduit. A conduit's own tests call [Run]:
//
//	func TestConformance(t *testing.T) { conduittest.Run(t, "myconduit") }
package conduittest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	_ "github.com/gogex/gogex/conduit/smp" // every job has it
	"github.com/gogex/gogex/internal/core/fabric"
	"github.com/gogex/gogex/internal/core/settings"
)

// A step is one check, which gets a job of its own.
type step struct {
	name string
	run  func(*job)
}

var steps = []step{
	{"messages", (*job).messages}, {"back_pressure", (*job).backPressure}, {"room_to_reply", (*job).roomToReply},
	{"sleep", (*job).sleep}, {"drop", (*job).drop},
	{"rdma", (*job).rdma}, {"kind_hooks", (*job).kindHooks}, {"shared_memory", (*job).sharedMemory}, {"datagrams", (*job).datagrams},
}

// Run checks the conduit of the given name in subtests of t. Each starts a job of three ranks in this process, as the
// runtime would with the GEX_* settings of the environment, and drives the endpoints itself.
//
// It checks that messages of every size arrive once, in order and aligned; that a lane fills up, and stops no other; that
// a refused request comes again; that no wake-up is lost; Drop; and each capability that the conduit has. Last it checks
// that Close has left no goroutine or descriptor behind, so it must not run in parallel with other tests. It does not
// check lost packets, dead processes or device memory.
func Run(t *testing.T, name string) {
	t.Helper()
	const patience = 2 * time.Minute
	for _, s := range steps {
		t.Run(s.name, func(t *testing.T) {
			if err := s.try(name, patience); errors.Is(err, errLacks) {
				t.Log(err)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	t.Run("close", func(t *testing.T) {
		if err := leaks(name, patience); err != nil {
			t.Error(err)
		}
	})
}

// try returns the step's first failure. It runs on a goroutine, which is abandoned if the conduit blocks it.
func (s step) try(name string, patience time.Duration) error {
	values, err := fabric.Resolve(settings.Values{Conduit: name}, os.Environ())
	if err != nil {
		return err
	}
	j, done := &job{}, make(chan error, 1)
	j.ctx, j.fail = context.WithCancelCause(context.Background())
	defer j.fail(nil)
	j.awaited.Store("the job to start")
	go func() {
		fabrics, err := fabric.InProcess(j.ctx, len(j.ranks), values)
		defer func() {
			failure := cmp.Or(err, context.Cause(j.ctx))
			j.awaited.Store("Close")
			j.stop()
			for _, f := range fabrics {
				failure = cmp.Or(failure, f.Close())
			}
			done <- failure
		}()
		if err == nil {
			j.start(fabrics)
			s.run(j)
		}
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return fmt.Errorf("waited %v for %s", patience, j.awaited.Load())
	}
}

func leaks(name string, patience time.Duration) error {
	held := func() (goroutines, descriptors int) {
		if runtime.GOOS != "linux" { // an emulator's /proc lists its own descriptors too
			return runtime.NumGoroutine(), 0
		}
		open, _ := os.ReadDir("/proc/self/fd")
		return runtime.NumGoroutine(), len(open)
	}
	use := step{run: func(*job) {}}
	err := use.try(name, patience) // pays for what a process makes once and keeps
	time.Sleep(quiet)
	goroutines, descriptors := held()
	err = cmp.Or(err, use.try(name, patience))
	for end := time.Now().Add(patience / 10); err == nil; time.Sleep(time.Millisecond) {
		if g, d := held(); g <= goroutines && d <= descriptors {
			break
		} else if time.Now().After(end) {
			return fmt.Errorf("%d goroutines and %d descriptors are left after Close", g-goroutines, d-descriptors)
		}
	}
	return err
}
