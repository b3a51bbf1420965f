//go:build linux

package main

import (
	"encoding/json"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestBesideLibfabric(t *testing.T) {
	testnet.New(t, testnet.Options{})
	testenv.Tool(t, "fi_pingpong", "libfabric-bin")
	doubles.Libfabric(t, "2.x")
	out, err := compare(t, "-json", "-rounds", "1", "-scale", "0.002", "-rows", "ofi2-am,ofi2-put-1m")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != 2 {
		t.Fatalf("%v in\n%s", err, out)
	}
	for i, against := range []*baseline{pingPong, bareWrites} {
		if r := got.Rows[i]; len(r.Series) != 2 || r.Against != against.name || !(*r.Ratio > 0) {
			t.Errorf("got %+v, want ours beside %s", r, against.name)
		}
	}
}

func TestParsePingPong(t *testing.T) {
	const output = `bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec
8       50k     =50k     781k        0.65s      1.23       6.50       0.15
`
	if got, err := parsePingPong(trial{}, output); err != nil || got[0] != 13_000 {
		t.Errorf("got %v, %v, want a round trip of 13 µs", got, err)
	}
}
