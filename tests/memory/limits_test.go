package memory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// storeThrough stores to a slice that may have been unmapped.
func storeThrough(stale []byte) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	stale[0] = 1
}

func TestStaleSliceNeverReachesLiveMemory(t *testing.T) {
	const size = 2 << 20
	j := newJob(t, 2, mapped)
	s, buf := segment[byte](j, 1, 0), must(mk.Alloc[byte](mk.Host, size))
	direct, _ := gex.Direct(j.ranks[0], s.At(0), 1)
	stale := [][]byte{s.Local(), direct, buf.Local()}
	ok(errors.Join(s.Close(), buf.Free()))
	for i := range 6000 {
		if i%500 == 0 {
			runtime.GC()
		}
		live := must(gex.NewSegment[byte](j.ranks[1], mk.Host, 1+i%100/99*(size-1)))
		for _, slice := range stale {
			storeThrough(slice)
		}
		if live.Local()[0] != 0 {
			t.Fatalf("a stale slice reached the segment made %d later", i)
		}
		ok(live.Close())
	}
	// Nor may anything else that the process maps land there: the kernel takes the highest gap that fits.
	for range 3000 {
		other := mapPage(t)
		for _, slice := range stale {
			storeThrough(slice)
		}
		if other[0] != 0 {
			t.Fatal("a stale slice reached another mapping")
		}
	}
}

func TestArraysComeAndGoUnderUlimit(t *testing.T) {
	for _, l := range []launch{{ranks: 2, limits: "ulimit -v 4000000"}, {ranks: 1, limits: "ulimit -d 2000000"}} {
		if race.Enabled { // whose shadow memory exceeds any such limit
			l.limits = ""
		}
		l.run(t, "steps")
	}
}

// steps keeps its closed arrays and freed buffers, as deferred calls would, and has Go's heap grow meanwhile.
func steps(ctx context.Context, c *gex.Client) error {
	var kept []any
	for step := range 100 {
		a, err := gex.Alloc[byte](ctx, c.World(), mk.Host, 64<<20)
		if err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		for rank := range c.Size() {
			ok(gex.PutVal(c, a.At(rank, c.Rank()), 1))
		}
		ok(a.Close(ctx))
		if kept = append(kept, a, make([]byte, 4<<20)); c.Rank() == 1 && step%2 == 0 {
			buf := must(mk.Alloc[byte](mk.Host, 64<<20))
			ok(buf.Free())
			kept = append(kept, buf)
		}
	}
	runtime.KeepAlive(kept)
	return nil
}

// limitedGroup makes a cgroup below this process's own, and returns the shell command that enters it.
func limitedGroup(t *testing.T, bytes int) (enter string) {
	testenv.Linux(t)
	dir, limit := "", "memory.max"
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/cgroup")))) {
		switch f := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case f[1] == "memory":
			dir, limit = "/sys/fs/cgroup/memory"+f[2], "memory.limit_in_bytes"
		case f[0] == "0" && dir == "":
			dir = "/sys/fs/cgroup" + f[2]
		}
	}
	dir, err := os.MkdirTemp(dir, "gogex-test-")
	if err == nil {
		t.Cleanup(func() {
			for end := time.Now().Add(5 * time.Second); os.Remove(dir) != nil && time.Now().Before(end); {
				time.Sleep(10 * time.Millisecond)
			}
		})
		err = os.WriteFile(filepath.Join(dir, limit), []byte(strconv.Itoa(bytes)), 0)
	}
	if err != nil {
		testenv.Missing(t, "a memory cgroup of its own ("+err.Error()+")", "run the tests as root, in a cgroup that delegates memory")
	}
	return "echo $$ >" + dir + "/cgroup.procs"
}

func TestRanksThatAskForTooMuchAllGetErrNoMemory(t *testing.T) {
	for _, test := range []struct{ ranks, mib int }{{16, 2}, {32, 1}, {32, 200}} {
		limit := 256<<20 + test.ranks*4<<20
		if race.Enabled {
			limit += test.ranks * 48 << 20
		}
		launch{ranks: test.ranks, limits: limitedGroup(t, limit)}.run(t, "exhaust", strconv.Itoa(test.mib<<20))
	}
}

// exhaust allocates until it is refused, and then goes on with what it has given back.
func exhaust(ctx context.Context, c *gex.Client) error {
	var arrays []*gex.Array[byte]
	for len(arrays) < 200 {
		a, err := gex.Alloc[byte](ctx, c.World(), mk.Host, must(strconv.Atoi(os.Args[1])))
		if errors.Is(err, mk.ErrNoMemory) && errors.Is(err, syscall.ENOMEM) {
			for _, a := range arrays {
				ok(a.Close(ctx))
			}
			return errOf(gex.Alloc[byte](ctx, c.World(), mk.Host, 1<<20))
		} else if err != nil {
			return err
		}
		arrays = append(arrays, a)
	}
	return errors.New("the limit did not hold")
}

// scarceBytes is what is taken of the class scarce, whose devices share 100 bytes and are slow to get them back.
var scarceBytes atomic.Int64

func init() {
	mk.Register(&mk.Class{
		Name: "scarce",
		SegmentCreate: func(args mk.SegmentCreateArgs) (mk.Memory, error) {
			if scarceBytes.Add(int64(args.Bytes)) > 100 {
				scarceBytes.Add(-int64(args.Bytes))
				return mk.Memory{}, mk.ErrNoMemory
			}
			return mk.Memory{State: int64(args.Bytes)}, nil
		},
		SegmentDestroy: func(args mk.SegmentDestroyArgs) error {
			time.Sleep(50 * time.Millisecond)
			bytes, _ := args.Memory.State.(int64)
			scarceBytes.Add(-bytes)
			return nil
		},
	})
}

func TestSmallerAllocFindsTheMemoryOfOneThatFailed(t *testing.T) {
	onEachPath(t, func(t *testing.T, j *job) {
		each(j, func(ctx context.Context, c *gex.Client) error {
			kind := must(mk.Open("scarce"))
			refused(t, errOf(gex.Alloc[byte](ctx, c.World(), kind, 80)), mk.ErrNoMemory)
			a, err := gex.Alloc[byte](ctx, c.World(), kind, 40)
			if err = errors.Join(err, a.Close(ctx), kind.Close()); err != nil {
				t.Error(err)
			}
			return nil
		})
	})
}

func TestShortBuffersRunOutWithErrNoMemory(t *testing.T) {
	if !race.Enabled { // whose shadow of Go's heap no gauge foresees
		launch{ranks: 4, limits: limitedGroup(t, 128<<20)}.run(t, "exhaust-buffers")
	}
}

func exhaustBuffers(context.Context, *gex.Client) error {
	for range 4000 {
		buf, err := mk.Alloc[byte](mk.Host, 64<<10)
		if errors.Is(err, mk.ErrNoMemory) {
			return nil
		} else if err != nil {
			return err
		}
		clear(buf.Local())
	}
	return errors.New("the limit did not hold")
}
