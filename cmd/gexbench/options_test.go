package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestBadOptions(t *testing.T) {
	for args, want := range map[string]string{
		"-b -1":                      "want a size such as",
		"-e 1025G":                   "want at most 1024G",
		"-e 99999999999G":            "too large",
		"-b 2K -e 1K":                "(-b, 2048 bytes) is above the most (-e, 1024 bytes)",
		"-f 1":                       "-f: want a whole number from 2",
		"-n 0":                       "-n: want a whole number from 1",
		"-w -1":                      "-w: want a whole number from 0",
		"-memory heap":               "want segment or slice",
		"-idle 0s":                   "-idle is 0s",
		"-bench put,ping":            `no benchmark is called "ping"; there are am,`,
		"-bench am -b 1M":            "am takes at most 65536 bytes, and -b is 1048576",
		"-bench allreduce -b 1 -e 3": "allreduce takes at least 4 bytes",
		"-bench idle":                "idle needs at least 2 ranks",
		"-bench put -to emu":         "put runs only on the host",
		"-bench put -kind emu":       "put takes no -kind",
		"-bench put -sync":           "put takes no -in-place, -sync or -mean",
		"-bench ccl -to emu":         "ccl-barrier takes -kind",
		"-kind emu -to emu":          "no benchmark takes all",
		"-sizes 8,8":                 "each size above the one before",
		"-sizes 8:0":                 `"8:0": want a whole number from 1`,
		"-sizes 8 -e 16":             "-sizes takes the place of",
		"put":                        `unexpected argument "put"`,
		"-x":                         "not defined: -x",
	} {
		if _, err := parseOptions(strings.Fields(args), 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}

func TestSizes(t *testing.T) {
	for args, want := range map[string][]int{
		"-bench put -b 1K -e 5K -f 2":         {1024, 2048, 4096},
		"-bench put -b 16M":                   {16 << 20},
		"-bench am -b 32K -e 1M -f 2":         {32 << 10, 64 << 10},
		"-bench allgather -b 1 -e 16 -f 2":    {3, 6, 15},
		"-bench reduce -b 7 -e 14 -f 2":       {4, 12},
		"-bench reducescatter -sizes 8,100:2": {12, 96},
		"-bench ccl-allgather -sizes 8,128":   {6, 96},
	} {
		opts, err := parseOptions(strings.Fields(args), 3)
		if err != nil {
			t.Fatal(err)
		}
		var got []int
		for _, size := range opts.benchmarks[0].sizes.list(opts, 3) {
			got = append(got, size.bytes)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", args, got, want)
		}
	}
}

func TestManualNamesEveryBenchmark(t *testing.T) {
	manual, err := os.ReadFile("../../docs/benchmarks.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range benchmarks {
		if !strings.Contains(string(manual), "`"+b.name+"`") {
			t.Errorf("docs/benchmarks.md does not name %s", b.name)
		}
	}
}
