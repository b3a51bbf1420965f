package conformance

import (
	"os"
	"slices"
	"testing"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

// secondHost hides the kernel's boot id from every rank but the first two, which then take them for another host's.
var secondHost = []string{"sh", "-c", `[ "$GEX_RANK" -lt 2 ] ||
	exec unshare --mount sh -c 'mount --bind /dev/null /proc/sys/kernel/random/boot_id && exec "$@"' sh "$@"
	exec "$@"`, "sh"}

// TestIBV runs jobs on an RDMA adapter: soft-RoCE in one guest, or this machine's own under GOGEX_TEST_HARDWARE=ibv.
// They run one at a time, since the counters are the whole guest's. Unless -run names it, it is left to tests/rdma.
func TestIBV(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	root, user := testguest.Options{}, testguest.Options{User: true, Memlock: testguest.StockMemlock}
	onHost := func(size int) configuration {
		return configuration{sizes: []int{size}, flags: []string{"-conduit", "ibv"}, nbrhd: alone}
	}
	onEmu := func(size int, more []testCase) configuration {
		config := onHost(size).running(kindCases(), more)
		config.kinds = []string{"emu:0", "host"}
		return config
	}
	mixed := configuration{sizes: []int{3}, around: secondHost, mapped: true, nbrhd: func(rank, _ int) int { return 2 - rank/2 }}
	jobs := []struct {
		name   string
		as     testguest.Options
		config configuration
	}{
		{"user", user, onHost(2)},
		{"root", root, onHost(3)},
		{"emu-user", user, onEmu(2, piecesCases)},
		{"emu-root", root, onEmu(3, longPiecesCases)}, // whose segments are more than a user may lock
		{"mixed-2+1", root, mixed.running(jobCases, rmaCases, atomicCases, signalCases, messageCases, taggedCases,
			collectiveCases, closingCases)},
	}
	if race.Enabled && !testguest.Hardware() { // the detector and the emulator multiply each other's cost
		jobs = jobs[:1]
	}
	guest := testguest.New(t)
	for _, job := range jobs {
		t.Run(job.name, func(t *testing.T) {
			if slices.Equal(job.config.around, secondHost) && testguest.Hardware() && os.Geteuid() != 0 {
				testenv.Missing(t, "a mount namespace", "run as root")
			}
			job.config.guest, job.config.wrapper = guest, guest.Prefix(job.as)
			job.config.check(t)
		})
	}
}

// runOverRDMA runs cases in the configuration's guest, and checks that the adapter carried them.
func runOverRDMA(t *testing.T, config configuration, size int, cases []testCase) {
	t.Helper()
	before := must(config.guest.Counters(t.Context()))
	if !runCases(t, config, size, cases...) {
		return
	}
	after := must(config.guest.Counters(t.Context()))
	packets, datagrams := after.Packets-before.Packets, after.Datagrams-before.Datagrams
	t.Logf("the adapter received %d packets", packets)
	if testguest.Hardware() {
		return // other programs send datagrams, and an adapter need not count what it passes to itself
	}
	if packets == 0 || datagrams != 0 {
		t.Errorf("the adapter received %d packets and UDP sockets sent %d: want only the first", packets, datagrams)
	}
}
