package opencl

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/mk"
)

var (
	nowhere *int
	zero    int
)

func TestGoKeepsItsSignals(t *testing.T) {
	if !isChild() {
		needFile(t, onlyPoCL, "pocl-opencl-icd")
		inChild(t, onlyPoCL, "POCL_CACHE_DIR="+t.TempDir()) // an empty cache, so that LLVM runs at every stage
		return
	}
	runtime.LockOSThread() // LLVM also replaces the calling thread's signal stack
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	checkAfter := func(step string) {
		for _, fault := range []func(){func() { zero = *nowhere }, func() { zero = 1 / zero }} {
			func() {
				defer func() {
					if _, ok := recover().(runtime.Error); !ok {
						t.Errorf("after %s, a fault did not panic", step)
					}
				}()
				fault()
			}()
		}
		for _, sent := range signals {
			check(t, must(os.FindProcess(os.Getpid())).Signal(sent))
			select {
			case <-received:
			case <-time.After(30 * time.Second):
				t.Fatalf("after %s, signal %q was lost", step, sent)
			}
		}
	}
	must(mk.Count(className))
	checkAfter("listing devices")
	k := open(t, spec)
	checkAfter("making a context")
	s, b := must(k.NewStream()), upload[int32](k, 1)
	checkAfter("compiling")
	check(t, mk.ReduceAsync(s, b, mk.Sum, b, b))
	check(t, k.Close())
	checkAfter("running a kernel")
}
