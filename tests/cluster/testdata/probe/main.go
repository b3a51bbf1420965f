// Probe is a rank for the tests of launchers.
//
//	probe place           prints "rank R of N local L of M sum S", where S is the sum of all ranks' numbers
//	probe again           does so twice, with a Close and an Init between
//	probe move VAR=VALUE… does so twice, and sets the variables between
//	probe save DIR [RANK] does so, and when asked to stop takes 5 s to write a file in DIR; that rank does not catch the signal
//	probe giveup          does so, and when asked to stop rank 0 aborts with 3, while the others sleep
//	probe child           does so, and fails if a child inherits PMI_FD or a socket that Init made
//	probe wait            does so, and stays in barriers
//	probe error RANK      that rank returns an error
//	probe kill RANK       that rank gets SIGKILL
//	probe unclosed RANK   that rank exits with 0, without Close
//	probe exit RANK CODE  that rank exits with CODE, and is slow to go once its sockets have closed
//	probe outstay …       as exit, and the others catch SIGTERM
//	probe abort RANK CODE that rank, or all, calls Abortf
//	probe busy RANK       that rank gets SIGKILL, and the others never call the runtime again
//	probe early RANK      that rank exits with 0 before Init
//	probe unborn RANK     that rank gets SIGKILL before Init
//	probe midway RANK     that rank gets SIGKILL amid the collectives
//	probe panic RANK      that rank panics
//	probe quit RANK       that rank calls Abort(42)
//	probe sleep RANK      that rank sleeps; with overdue in place of sleep, the others wait for only 200 ms
//	probe refuse          every rank calls Abortf from a handler
//	probe finish|idle     every rank returns after the first collective, or sleeps after the second
//
// A rank that fails first prints "failing at" and the time in nanoseconds. The others stay in barriers, or, with -sum
// before the mode, in long allreduces in a segment.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// lifetime ends a rank that its launcher and its test have both lost.
const lifetime = 2 * time.Minute

var summing = os.Args[1] == "-sum"

func main() {
	if summing {
		os.Args = os.Args[1:]
	}
	time.AfterFunc(lifetime, func() { os.Exit(99) })
	switch mode := os.Args[1]; mode {
	case "place":
		gex.Main(place)
	case "again":
		gex.Main(place)
		gex.Main(place)
	case "move":
		gex.Main(func(ctx context.Context, c *gex.Client) error {
			defer time.Sleep(300 * time.Millisecond)
			return place(ctx, c)
		})
		for _, entry := range os.Args[2:] {
			name, value, _ := strings.Cut(entry, "=")
			_ = os.Setenv(name, value)
		}
		gex.Main(place)
	case "save":
		gex.Main(save)
	case "giveup":
		gex.Main(func(ctx context.Context, c *gex.Client) error {
			gex.StopRequested()
			err := place(ctx, c)
			for ; err == nil; time.Sleep(10 * time.Millisecond) {
				if gex.StopRequested() && c.Rank() == 0 {
					c.Abortf(3, "cannot save")
				}
			}
			return err
		})
	case "outstay":
		gex.StopRequested()
		gex.Main(fail)
	case "child":
		before, _ := childsSockets()
		delete(before, os.Getenv("PMI_FD")) // launchers leak others of their own
		gex.Main(func(ctx context.Context, c *gex.Client) error {
			after, err := childsSockets()
			for fd, socket := range after {
				if before[fd] != socket {
					return fmt.Errorf("a child inherits descriptor %s", fd)
				}
			}
			return errors.Join(err, place(ctx, c))
		})
	default:
		if (mode == "early" || mode == "unborn") && launchersRank() == os.Args[2] {
			if announce(); mode == "unborn" {
				die()
			}
			return
		}
		gex.Main(fail)
	}
}

func launchersRank() string {
	for _, name := range []string{"GEX_RANK", "PMIX_RANK", "PMI_RANK", "RANK"} {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return ""
}

func announce() { fmt.Println("failing at", time.Now().UnixNano()) }

func die() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) }

func place(ctx context.Context, c *gex.Client) error {
	sum := []int64{0}
	if err := coll.AllReduce(ctx, c.World(), sum, []int64{int64(c.Rank())}, gex.Sum); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d local %d of %d sum %d\n", c.Rank(), c.Size(), c.LocalRank(), c.LocalSize(), sum[0])
	return nil
}

func save(ctx context.Context, c *gex.Client) error {
	alone := len(os.Args) > 3
	if alone && os.Args[3] == strconv.Itoa(c.Rank()) {
		defer time.Sleep(lifetime)
		return place(ctx, c)
	}
	asked, err := gex.StopRequested(), place(ctx, c)
	for ; !asked && err == nil; time.Sleep(10 * time.Millisecond) {
		if asked = gex.StopRequested(); !alone {
			asked, err = coll.StopRequested(ctx, c.World())
		}
	}
	fmt.Println("saving")
	if time.Sleep(5 * time.Second); err == nil && !alone {
		err = c.World().Barrier(ctx) // a real checkpoint needs the other ranks
	}
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(os.Args[2], strconv.Itoa(c.Rank())), nil, 0o600)
}

// childsSockets returns the sockets that a child inherits, by descriptor.
func childsSockets() (map[string]string, error) {
	out, err := exec.Command("find", "/proc/self/fd/", "-lname", "socket:*", "-printf", "%f=%l ").Output()
	sockets := map[string]string{}
	for entry := range strings.FieldsSeq(string(out)) {
		fd, socket, _ := strings.Cut(entry, "=")
		sockets[fd] = socket
	}
	return sockets, err
}

func fail(ctx context.Context, c *gex.Client) error {
	step, pause := c.World().Barrier, 10*time.Millisecond
	if summing {
		a, err := gex.Alloc[float64](ctx, c.World(), mk.Host, 1<<16)
		if err != nil {
			return err
		}
		step = func(ctx context.Context) error { return coll.AllReduce(ctx, c.World(), a.Local(), a.Local(), gex.Sum) }
		pause = 0
	}
	err := errors.Join(place(ctx, c), step(ctx))
	if err != nil || os.Args[1] == "finish" {
		return err
	}
	if len(os.Args) > 2 && (os.Args[2] == strconv.Itoa(c.Rank()) || os.Args[2] == "all") {
		announce()
		switch os.Args[1] {
		case "error":
			return errors.New("failing on purpose")
		case "kill", "busy":
			die()
		case "midway":
			time.AfterFunc(20*time.Millisecond, die)
		case "panic":
			panic("on purpose")
		case "unclosed":
			os.Exit(0)
		case "exit", "outstay":
			return syscall.Exec("/bin/sh", []string{"sh", "-c", "sleep 0.05; exit " + os.Args[3]}, os.Environ())
		case "abort":
			code, _ := strconv.Atoi(os.Args[3])
			c.Abortf(code, "aborting on purpose")
		case "quit":
			c.Abort(42)
		case "sleep", "overdue":
			time.Sleep(lifetime)
		}
	}
	switch os.Args[1] {
	case "busy":
		time.Sleep(lifetime)
	case "idle":
		pause = lifetime
	case "refuse":
		err = refuse(ctx, c)
	case "overdue":
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
	}
	for err == nil {
		if err = step(ctx); err == nil {
			time.Sleep(pause)
		}
	}
	return err
}

// refuse has every rank abort with a reason, from a handler.
func refuse(ctx context.Context, c *gex.Client) error {
	h, err := c.World().Register(ctx, "refuse", func(*gex.Handler, *am.Message) { c.Abortf(3, "want %d more\n", 2) })
	if err != nil {
		return err
	}
	return h.Request((c.Rank()+1)%c.Size(), nil)
}
