package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

//go:embed ofi/writes.c
var writesSource []byte

var (
	pingPong   = &baseline{name: "fi_pingpong"}
	bareWrites = &baseline{name: "a bare loop of writes"}
)

// ofiRows run on provider tcp of the system's libfabric, and of the one that .ci/setup gets from conda-forge.
var ofiRows = func() []row {
	cache, _ := os.UserCacheDir() // without one, the rows report that the library is missing
	return slices.Concat(ofiRowsOn("", "the system's libfabric", ""), ofiRowsOn("2", "libfabric 2", filepath.Join(cache, "gogex/libfabric/lib")))
}()

func ofiRowsOn(suffix, library, folder string) []row {
	env := []string{"GEX_CONDUIT=ofi", "GEX_OFI_PROVIDER=tcp"}
	if folder != "" {
		env = append(env, "LD_LIBRARY_PATH="+folder)
	}
	return []row{
		// Many, since fi_pingpong has no warm-up, and times the making of its connection.
		{name: "ofi" + suffix + "-am", title: "Round trip on " + library, net: clean, bench: "am", iterations: 50_000, warmups: 1000,
			env: env, libraries: folder, baseline: pingPong, target: target{1.25, baselineSide}},
		{name: "ofi" + suffix + "-put-1m", title: "Flood of 1 MiB puts on " + library, net: clean, bench: "put-flood", bytes: 1 << 20,
			iterations: 1500, warmups: 100, figures: inRate, env: env, libraries: folder, baseline: bareWrites, target: target{0.9, baselineSide}},
	}
}

func (r row) overLibfabric() bool { return r.baseline == pingPong || r.baseline == bareWrites }

func newLibfabricBaselines(n *network) []contender {
	return []contender{
		{side: baselineSide, name: pingPong.name, runs: func(r row) bool { return r.baseline == pingPong }, measure: n.runPingPong},
		{side: baselineSide, name: bareWrites.name, runs: func(r row) bool { return r.baseline == bareWrites }, measure: n.runWrites},
	}
}

// runPair runs a server on the second host and its client on the first, given the addresses of the two.
func (n *network) runPair(ctx context.Context, t trial, parse parser, argv func(a, b string) (server, client []string)) (values []float64, err error) {
	if _, err := os.Stat(t.libraries); t.libraries != "" && err != nil {
		return nil, fmt.Errorf("%w: run .ci/setup", err)
	}
	hosts, bind, err := n.prepare(ctx, t)
	if err != nil {
		return nil, err
	}
	on := func(host string, argv []string) command {
		return command{argv: slices.Concat(hosts.Prefix(host), []string{bind}, t.env, argv)}
	}
	server, client := argv(hosts.Address(hostNames[0]), hosts.Address(hostNames[1]))
	serving, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		_, _, err := on(hostNames[1], server).run(serving)
		served <- err
	}()
	for range 20 { // the client gives up if the server does not listen yet
		time.Sleep(300 * time.Millisecond)
		if values, err = t.run(ctx, on(hostNames[0], client), parse); err == nil {
			return values, <-served
		} else if len(served) > 0 || ctx.Err() != nil {
			break
		}
	}
	stop()
	return nil, errors.Join(err, <-served)
}

func (n *network) runPingPong(ctx context.Context, t trial) ([]float64, error) {
	server := []string{"fi_pingpong", "-p", "tcp", "-e", "rdm", "-d", "eth0", "-S", "8", "-I", strconv.Itoa(t.iterations)}
	return n.runPair(ctx, t, parsePingPong, func(_, b string) (_, client []string) { return server, append(slices.Clip(server), b) })
}

// pingPongResult finds the last column but one, which is the microseconds for half a round trip.
var pingPongResult = regexp.MustCompile(`(?m)^8 .* ([\d.]+) +[\d.]+ *$`)

func parsePingPong(_ trial, output string) ([]float64, error) {
	values, err := findNumbers(pingPongResult, output, 1)
	return one(2e3*values[0], err)
}

func (n *network) runWrites(ctx context.Context, t trial) ([]float64, error) {
	program := filepath.Join(n.dir, "writes")
	if _, err := os.Stat(program); err != nil {
		if err := os.WriteFile(program+".c", writesSource, 0o600); err != nil {
			return nil, err
		}
		if _, _, err := (command{argv: []string{"cc", "-O2", "-Wall", "-Werror", "-o", program, program + ".c", "-lfabric"}}).run(ctx); err != nil {
			return nil, err
		}
	}
	return n.runPair(ctx, t, parseResults, func(a, b string) (server, client []string) {
		return append([]string{program, "receive", a, b}, t.counts()...), append([]string{program, "send", a, b}, t.counts()...)
	})
}
