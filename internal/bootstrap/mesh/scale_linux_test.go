//go:build !gex_portable

package mesh

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/core/errs"
	detector "github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

// A large job is simulated by processes that each hold many nodes. Rank 0 has one to itself, so that its cost can be read.
const (
	crowdVariable = "GOGEX_TEST_CROWD" // FIRST COUNT SIZE PORT FENCE
	perProcess    = 400                // at two descriptors each, within the usual limit of 1024
	perHost       = 8
)

func TestMain(m *testing.M) {
	var first, count, size, port int
	var fence bool
	if _, err := fmt.Sscan(os.Getenv(crowdVariable), &first, &count, &size, &port, &fence); err != nil {
		os.Exit(m.Run())
	}
	if err := crowd(first, count, size, port, fence); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// simulatedCard is like the record that Init exchanges, in size and in how much of it differs between hosts and ranks.
func simulatedCard(rank int) []byte {
	host, own := sha256.Sum256(fmt.Append(nil, "host", rank/perHost)), sha256.Sum256(fmt.Append(nil, rank))
	cpus := make([]int, 64)
	for i := range cpus {
		cpus[i] = i
	}
	return frame.Marshal([]any{
		fmt.Sprintf("%x/net:[4026531840]/1000", host[:16]), cpus, "auto", 100000 + int(host[16])*256 + rank%perHost, "pid:[4026531836]",
		fmt.Sprint(int(host[17])<<20 + int(own[0])%4), "smp ibv udp", host[18:22], own[1:9], make([]byte, 48),
	})
}

// crowd runs some ranks. They all call at once, when its input ends.
func crowd(first, count, size, port int, fence bool) error {
	ctx, cancel := withJoinTimeout(context.Background(), patient)
	defer cancel()
	nodes, values := make([]*node, count), patient
	values.KeepGoing = false
	for i := range nodes {
		n, host := newNode(first+i, size, values), (first+i)/perHost
		n.place.Host = fmt.Sprintf("node%04d/%x", host, mac(nil, strconv.Itoa(host), nil)[:16])
		n.place.Addresses, nodes[i] = []netip.Addr{netip.AddrFrom4([4]byte{10, 0, byte(host >> 8), byte(host)})}, n // never called
	}
	fmt.Println("ready")
	_, _ = os.Stdin.Read(make([]byte, 1))
	err := errs.Cause(errs.AtOnce(count, func(i int) error {
		rank := first + i
		r, err := environment{rank: rank, size: size, host: loopback.String(), port: port}.join(ctx, nodes[i])
		if err != nil {
			return err
		}
		defer r.Leave(nil)
		if local := r.Identity().LocalRank; local != rank%perHost {
			return fmt.Errorf("rank %d has local rank %d", rank, local)
		}
		if fence {
			err = exchangeCards(ctx, r)
		}
		return errors.Join(err, r.LeaveBarrier(ctx))
	}))
	if status, _ := os.ReadFile("/proc/self/status"); first == 0 {
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		fmt.Println(strings.Fields(peak)[0], nodes[0].evicted)
	}
	return err
}

func exchangeCards(ctx context.Context, r bootstrap.Client) error {
	defer r.Forget()
	id := r.Identity()
	if err := errors.Join(r.Put("card", simulatedCard(id.Rank)), r.Fence(ctx)); err != nil {
		return err
	}
	other := id.Size - 1 - id.Rank
	if got, err := r.Get(other, "card"); err != nil || !bytes.Equal(got, simulatedCard(other)) {
		return errors.Join(err, fmt.Errorf("rank %d has the wrong card of rank %d", id.Rank, other))
	}
	return nil
}

// cost is what a simulated job took.
type cost struct {
	all, cpu   time.Duration // from the start to the last exit, and at rank 0
	mib        float64       // the peak of rank 0
	turnedAway int
}

func simulate(t testing.TB, size int, fence bool) (c cost) {
	t.Helper()
	var limit syscall.Rlimit
	if _ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); limit.Cur < uint64(size+100) {
		testenv.Missing(t, "a descriptor for each rank", "raise ulimit -Hn")
	}
	// The other ranks start once rank 0 listens, or one might take this port for itself.
	held := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	var all []*exec.Cmd
	var starts []func() error
	var outputs []*bufio.Reader
	for first, count := 0, 1; first < size; first, count = first+count, min(perProcess, size-first-count) {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), fmt.Sprintln(crowdVariable+"=", first, count, size, addressOf(held.Addr()).Port(), fence))
		cmd.Stderr, starts, outputs = os.Stderr, append(starts, must(cmd.StdinPipe()).Close), append(outputs, bufio.NewReader(must(cmd.StdoutPipe())))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		all = append(all, cmd)
		must(outputs[len(all)-1].ReadString('\n'))
	}
	address, began := held.Addr().String(), time.Now()
	_, _ = held.Close(), starts[0]()
	for pause := (backoff{most: 10 * time.Millisecond}); pause.wait(t.Context()) && time.Since(began) < patient.JoinTimeout; {
		if conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address); err == nil {
			_ = conn.Close()
			break
		}
	}
	for _, start := range starts[1:] {
		_ = start()
	}
	_, err := fmt.Fscan(outputs[0], &c.mib, &c.turnedAway)
	for _, cmd := range all {
		err = errors.Join(err, cmd.Wait())
	}
	if err != nil {
		t.Fatal(err)
	}
	c.all, c.cpu, c.mib = time.Since(began), all[0].ProcessState.UserTime()+all[0].ProcessState.SystemTime(), c.mib/1024
	return c
}

func TestThousandsJoinAtOnce(t *testing.T) {
	// Every rank keeps every card for a moment, so fewer of those fit on one machine.
	for size, fence := range map[int]bool{4096: false, 1024: true} {
		most := float64(size) / 16
		if detector.Enabled {
			size, most = size/8, 256
		}
		if c := simulate(t, size, fence); c.turnedAway > 0 || c.mib > most {
			t.Errorf("rank 0 of %d turned %d calls away and needed %.0f MiB, want none and at most %.0f", size, c.turnedAway, c.mib, most)
		}
	}
}

func BenchmarkJoin(b *testing.B) {
	for _, fence := range []bool{false, true} {
		for _, size := range []int{410, 4096} {
			b.Run(fmt.Sprintf("cards=%v/ranks=%d", fence, size), func(b *testing.B) {
				var c cost
				for b.Loop() {
					c = simulate(b, size, fence)
				}
				b.ReportMetric(float64(c.all.Milliseconds()), "ms-all")
				b.ReportMetric(float64(c.cpu.Milliseconds()), "ms-cpu-rank0")
				b.ReportMetric(c.mib, "MiB-rank0")
			})
		}
	}
}
