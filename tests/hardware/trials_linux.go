package main

import (
	"context"
	"slices"
	"syscall"
	"time"
)

// A trial is one case of the report.
type trial struct {
	name  string
	limit time.Duration
	ranks int // that gexrun starts; with 0, the program runs by itself

	// body is what each rank does, if the program is this one.
	body func(context.Context, *worker)
	// program is the command line of any other. It returns a skip if it cannot run here.
	program func(*session) ([]string, error)
	// read takes what the program has found from its standard output. The default reads a worker's messages.
	read func(s *session, stdout []byte, r *result) error

	shared   bool              // whether all of a host's ranks are on one device, however many it has
	settings map[string]string // for the ranks of a body
	loses    bool              // whether a rank is killed on purpose
	conduit  string            // for a case of the network, whose ranks the session counts
	onHost   bool              // whether it needs no device
	peer     bool              // whether it runs another project's code, whose failure says nothing of gogex
}

// The surveys come first and always run, since they find the device and the conduits.
const survey, hostSurvey = "gexinfo", "hosts"

// wholeRun is the time after which no case goes on. It leaves the last one its grace within 8 minutes.
const wholeRun = 8*time.Minute - 3*grace

var (
	noDirect = map[string]string{"GEX_CCL_NO_DIRECT": "1"}
	overUDP  = map[string]string{"GEX_CONDUIT": "udp"} // ranks then share no memory, as if on different hosts
)

// The cases in which no stream waits for a peer come first, so that a fault which hangs all the others cannot use up their time.
var trials = slices.Concat(surveys, networkTrials(false), networkTrials(true), deviceTrials)

var surveys = []trial{
	{name: survey, limit: 20 * time.Second, program: gexinfo, read: readGexinfo},
	{name: hostSurvey, limit: 50 * time.Second, program: eachHost, read: readHosts},
}

var deviceTrials = []trial{
	{name: "mktest", limit: 50 * time.Second},
	{name: "rma/2", limit: 20 * time.Second, ranks: 2, body: transfers},
	{name: "rma/4", limit: 25 * time.Second, ranks: 4, body: transfers},
	{name: "ipc", limit: 20 * time.Second, ranks: 2, body: mapping},
	{name: "pieces", limit: 20 * time.Second, ranks: 2, body: pieces},
	{name: "pieces/udp", limit: 20 * time.Second, ranks: 2, body: pieces, settings: overUDP},
	{name: "fill", limit: 20 * time.Second, body: fills},
	{name: "meminfo", limit: 20 * time.Second, body: memInfo},
	{name: "kernel", limit: 30 * time.Second, body: ownKernel},
	{name: "atomics", limit: 20 * time.Second, ranks: 3, body: atomics},
	{name: "time/pieces", limit: 20 * time.Second, ranks: 2, body: timePieces},
	{name: "time/copy", limit: 20 * time.Second, body: timeCopies},
	{name: "time/kernel", limit: 20 * time.Second, body: timeKernel},
	{name: "ccl/2", limit: 30 * time.Second, ranks: 2, body: quiet},
	{name: "ccl/4", limit: 35 * time.Second, ranks: 4, body: quiet},
	{name: "ccl/shared", limit: 25 * time.Second, ranks: 2, body: quiet, shared: true},
	{name: "ccl/no-direct", limit: 25 * time.Second, ranks: 2, body: quiet, settings: noDirect},
	{name: "ccl/udp", limit: 25 * time.Second, ranks: 2, body: quiet, settings: overUDP},
	{name: "ccl/freeing", limit: 25 * time.Second, ranks: 2, body: freeing},
	{name: "ccl/launching", limit: 25 * time.Second, ranks: 2, body: launching},
	{name: "group", limit: 25 * time.Second, ranks: 3, body: only(groups)},
	{name: "group/udp", limit: 25 * time.Second, ranks: 3, body: only(groups), settings: overUDP},
	{name: "uneven", limit: 25 * time.Second, ranks: 3, body: only(uneven)},
	{name: "uneven/udp", limit: 25 * time.Second, ranks: 3, body: only(uneven), settings: overUDP},
	{name: "stream", limit: 20 * time.Second, ranks: 3, body: relaying(plain)},
	{name: "stream/udp", limit: 20 * time.Second, ranks: 2, body: relaying(plain), settings: overUDP},
	{name: "stream/freeing", limit: 20 * time.Second, ranks: 2, body: relaying(withFrees)},
	{name: "stream/freeing/udp", limit: 20 * time.Second, ranks: 2, body: relaying(withFrees), settings: overUDP},
	{name: "stream/resets", limit: 20 * time.Second, ranks: 2, body: relaying(withResets)},
	{name: "spin", limit: 20 * time.Second, ranks: 2, body: spinning},
	{name: "late", limit: 25 * time.Second, ranks: 2, body: late},
	{name: "late/shared", limit: 25 * time.Second, ranks: 2, body: late, shared: true},
	{name: "late/udp", limit: 25 * time.Second, ranks: 2, body: late, settings: overUDP},
	{name: "closing", limit: 20 * time.Second, ranks: 2, body: closing},
	{name: "memmap", limit: 20 * time.Second, ranks: 2, body: memMap},
	{name: "capture", limit: 20 * time.Second, ranks: 2, body: capture},
	{name: "capture/refused", limit: 20 * time.Second, ranks: 2, body: refusal, shared: true},
	{name: "capture/group", limit: 20 * time.Second, ranks: 2, body: captureGroup},
	{name: "capture/stream/1", limit: 20 * time.Second, body: captureRelay},
	{name: "capture/stream/2", limit: 20 * time.Second, ranks: 2, body: captureRelay},
	{name: "kill/sender", limit: 20 * time.Second, ranks: 2, body: lostSender, loses: true},
	{name: "kill", limit: 20 * time.Second, ranks: 3, body: kill(eagerly), loses: true},
	{name: "kill/replay", limit: 20 * time.Second, ranks: 2, body: kill(inReplay), loses: true},
	{name: "abort", limit: 20 * time.Second, ranks: 2, body: abort(eagerly)},
	{name: "abort/replay", limit: 20 * time.Second, ranks: 2, body: abort(inReplay)},
	{name: "time/signal", limit: 20 * time.Second, ranks: 2, body: timeSignal},
	{name: "time/allreduce", limit: 25 * time.Second, ranks: 2, program: gexbench, read: readGexbench},
	{name: "time/nccl", limit: 50 * time.Second, ranks: 2, program: nccl, read: readTorch, peer: true},
}

func (t trial) surveys() bool { return t.name == survey || t.name == hostSurvey }

// ending returns gexrun's exit status if all goes well, and how many processes then finish.
func (t trial) ending() (status, finishers int) {
	if t.loses {
		return 128 + int(syscall.SIGKILL), t.ranks - 1
	}
	return 0, max(t.ranks, 1)
}

// A skip says why a case cannot run here.
type skip string

func (s skip) Error() string { return string(s) }
