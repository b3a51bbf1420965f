package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestRealReadsAgainstJellyfish/one-host/n=[127]", "TestRealReadsAgainstJellyfish/three-hosts/n=[124]")
	testenv.Main(m)
}

func kmer(t *testing.T, ranks int, args ...string) *exec.Cmd {
	return exampletest.Local(t, testenv.Build(t, "examples/kmer"), ranks)(args...)
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "reads")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

type answer struct{ total, distinct, histogram string }

// gives checks a command that writes its histogram to path.
func gives(t *testing.T, cmd *exec.Cmd, path string, want answer) {
	t.Helper()
	lines := exampletest.Results(t, cmd)
	if got := (answer{lines["total"], lines["distinct"], contents(t, path)}); got != want || lines["check"] == "" {
		t.Errorf("%v:\n got %.200q\nwant %.200q", cmd, got, want)
	}
}

// naiveCount counts strings in a map.
func naiveCount(reads []string, k int) answer {
	counts, total := map[string]int{}, 0
	complement := strings.NewReplacer("A", "T", "C", "G", "G", "C", "T", "A")
	for _, read := range reads {
		other := []byte(complement.Replace(read))
		slices.Reverse(other)
		for i, n := 0, len(read); i+k <= n; i++ {
			if !strings.Contains(read[i:i+k], "N") {
				counts[min(read[i:i+k], string(other[n-i-k:n-i]))]++
				total++
			}
		}
	}
	bins, histogram := map[int]int{}, ""
	for _, count := range counts {
		bins[min(count, 10001)]++
	}
	for _, count := range slices.Sorted(maps.Keys(bins)) {
		histogram += fmt.Sprintf("%d %d\n", count, bins[count])
	}
	return answer{strconv.Itoa(total), strconv.Itoa(len(counts)), histogram}
}

// generate returns overlapping reads of a random genome, some with an N.
func generate(n int) (reads []string) {
	random := rand.New(rand.NewPCG(1, 2))
	genome := make([]byte, 40*n+150)
	for i := range genome {
		genome[i] = "ACGT"[random.IntN(4)]
	}
	for range n {
		read := slices.Clone(genome[random.IntN(40*n):][:random.IntN(150)])
		if i := random.IntN(300); i < len(read) {
			read[i] = 'N'
		}
		reads = append(reads, string(read))
	}
	return reads
}

func fasta(reads []string) string { return ">r\n" + strings.Join(reads, "\n>r\n") + "\n" }

func fastq(reads []string) string {
	var text strings.Builder
	for _, read := range reads {
		fmt.Fprintf(&text, "@r\n%s\n+\n%s\n", read, strings.Repeat("@", len(read)))
	}
	return text.String()
}

func TestGeneratedReadsAgainstAMap(t *testing.T) {
	// The last read spans buffers, and takes a count past what a slot holds.
	reads := append(generate(1500), strings.Repeat("T", bufferBytes+1000))
	files := []string{write(t, zipped(fastq(reads[:500]))), "-", write(t, ""), write(t, strings.ToLower(fasta(reads[1000:])))}
	cases := []struct{ ranks, k int }{{2, 32}, {4, 1}, {1, 21}, {7, 31}, {3, 6}}
	if race.Enabled {
		cases = cases[:2]
	}
	for _, c := range cases {
		path := filepath.Join(t.TempDir(), "histogram")
		cmd := kmer(t, c.ranks, append([]string{"-k", strconv.Itoa(c.k), "-o", path}, files...)...)
		cmd.Stdin = strings.NewReader(fastq(reads[500:1000]))
		gives(t, cmd, path, naiveCount(reads, c.k))
	}
}

func TestRealReadsAgainstJellyfish(t *testing.T) {
	tool := testenv.Tool(t, "jellyfish", "jellyfish")
	jellyfish := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), tool, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("jellyfish %v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	var files, unpacked []string
	for _, mate := range []string{"1", "2"} {
		name := "/usr/share/doc/seqprep/examples/data/multiplex_bad_contam_" + mate + ".fq.gz"
		if _, err := os.Stat(name); err != nil {
			testenv.Missing(t, name, "apt-get install seqprep-data")
		}
		reader, err := gzip.NewReader(strings.NewReader(contents(t, name)))
		if err != nil {
			t.Fatal(err)
		}
		limit := int64(1 << 30)
		if race.Enabled {
			limit = 1 << 18
		}
		text, err := io.ReadAll(io.LimitReader(reader, limit))
		if err != nil {
			t.Fatal(err)
		}
		if race.Enabled {
			text = text[:bytes.LastIndex(text, []byte("\n@HWI"))+1]
			name = write(t, zipped(string(text)))
		}
		files, unpacked = append(files, name), append(unpacked, write(t, string(text)))
	}
	counts := filepath.Join(t.TempDir(), "counts.jf")
	jellyfish(append([]string{"count", "-m", "21", "-C", "-t", "2", "-s", "16M", "-o", counts}, unpacked...)...)
	stats := strings.Fields(jellyfish("stats", counts))
	want := answer{stats[slices.Index(stats, "Total:")+1], stats[slices.Index(stats, "Distinct:")+1], jellyfish("histo", counts)}
	if !race.Enabled && (want.total != "15942214" || want.distinct != "9206936") {
		t.Fatalf("these are not the known reads: jellyfish finds %v", stats)
	}
	exampletest.Everywhere(t, testenv.Build(t, "examples/kmer"), func(t *testing.T, _, _ int, job exampletest.Job) {
		path := filepath.Join(t.TempDir(), "histogram")
		gives(t, job("-o", path, files[0], files[1]), path, want)
	})
}

func TestFilesAreSharedOut(t *testing.T) {
	large, small := write(t, strings.Repeat("x", 100)), write(t, strings.Repeat("x", 10))
	want := [][]string{{large, "-", os.DevNull}, {small, small}, {small}}
	gextest.Run(t, 3, func(ctx context.Context, c *gex.Client) error {
		mine, total, err := deal(ctx, c.World(), []string{large, small, "-", small, os.DevNull, small})
		if !slices.Equal(mine, want[c.Rank()]) || total != 130 {
			t.Errorf("rank %d has %v of %d bytes, want %v of 130", c.Rank(), mine, total, want[c.Rank()])
		}
		return err
	})
}

func TestHistogramAloneGoesToStandardOutput(t *testing.T) {
	if out, err := kmer(t, 2, "-k=2", write(t, ">a\nAATTC")).Output(); err != nil || string(out) != "1 2\n2 1\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestOutputThroughALink(t *testing.T) {
	target, link := write(t, "old"), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	gives(t, kmer(t, 1, "-o", link, write(t, "")), target, answer{"0", "0", ""})
	if err := os.Remove(target); err != nil {
		t.Fatal(err)
	}
	gives(t, kmer(t, 1, "-o", link, write(t, "")), target, answer{"0", "0", ""})
}

func TestReadOnlyOutputIsKept(t *testing.T) {
	path := write(t, "old")
	if err := os.Chmod(path, 0o400); err != nil {
		t.Fatal(err)
	}
	exampletest.Exits(t, kmer(t, 2, "-o", path, write(t, "")), 1, "it is read-only")
}

func TestProgressOnATerminal(t *testing.T) {
	// The input ends only once the bar has been drawn.
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := exec.CommandContext(t.Context(), testenv.Tool(t, "mkfifo", "coreutils"), pipe).Run(); err != nil {
		t.Fatal(err)
	}
	endInput := sync.OnceFunc(func() { _ = os.WriteFile(pipe, nil, 0) })
	job := "'" + strings.Join(kmer(t, 2, pipe, write(t, ">a\n"+strings.Repeat("N", 2e6))).Args, "' '") + "' >" + os.DevNull
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "script", "bsdutils"), "-qec", job, os.DevNull)
	terminal, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	var out []byte
	for piece := make([]byte, 4096); err == nil; {
		var n int
		n, err = terminal.Read(piece)
		if out = append(out, piece[:n]...); bytes.Contains(out, []byte("#] 2 MB read")) {
			endInput()
		}
	}
	if err := cmd.Wait(); err != nil || !bytes.Contains(out, []byte("MB read\r\x1b[Kk ")) {
		t.Errorf("want a full bar, erased before the results; got %v and %.500q", err, out)
	}
}

// fails checks that a job says one thing, beside gexrun's line, and leaves the histogram as it was.
func fails(t *testing.T, job exampletest.Job, want string, files ...string) {
	t.Helper()
	path := write(t, "old")
	cmd := job(append([]string{"-o", path}, files...)...)
	silent, open, err := os.Pipe() // a rank that reads this waits for ever
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = silent.Close(), open.Close() }()
	cmd.Stdin = silent
	if out := exampletest.Exits(t, cmd, 1, want); strings.Count(out, "\n") != 2 {
		t.Errorf("want two lines, got:\n%s", out)
	}
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 || contents(t, path) != "old" {
		t.Errorf("the folder has %v, and the histogram %q", left, contents(t, path))
	}
}

func TestBadFileEndsTheJob(t *testing.T) {
	text := fastq(generate(1000))
	good, cut, cutZip := write(t, text), write(t, text+"@r\nACGT\n+\nII"), write(t, zipped(text)[:9000])
	job := exampletest.Local(t, testenv.Build(t, "examples/kmer"), 4)
	fails(t, job, cut+":4004: truncated", cut, cut, cut, cut)
	fails(t, job, "truncated: the gzip data ends early", "-", good, cutZip)
	fails(t, job, "absent: no such file", good, filepath.Join(t.TempDir(), "absent"))
	fails(t, job, "is a directory", t.TempDir())
}

func TestBadFileOnAnotherHost(t *testing.T) {
	good, bad := write(t, fasta(generate(1000))), write(t, ">a\nAC\nGE\n")
	gexrun, program := testenv.Build(t, "cmd/gexrun"), testenv.Build(t, "examples/kmer")
	network := testnet.New(t, testnet.Options{Hosts: 3})
	fails(t, func(args ...string) *exec.Cmd {
		return network.Command(t.Context(), "a", append([]string{gexrun, "-n", "4", "-H", "a,b,c", "-timeout", "1m", program}, args...)...)
	}, bad+":3: 'E' is not a base", good, good, good, bad)
}

func TestLackOfMemory(t *testing.T) {
	greedy := exampletest.WithBug(t, "table.go", "2*len(t.slots)", "len(t.slots)<<28")
	fails(t, exampletest.Local(t, greedy, 2), "distinct k-mers on a rank; use more memory", write(t, fasta(generate(1000))), "-")
}

func TestLostKmerIsNoticed(t *testing.T) {
	lossy := exampletest.WithBug(t, "counter.go", "Request(owner, batch)", "Request(owner, batch[keyBytes:])")
	fails(t, exampletest.Local(t, lossy, 2), "check failed", write(t, fasta(generate(10))))
	if (&tally{sentSum: 1}).verify() == nil {
		t.Error("a changed k-mer passed")
	}
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	reads := write(t, ">a\nACGT\n")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"-h"}, 0, "-k int"},
		{nil, 2, "no input"},
		{[]string{"-k=0", reads}, 2, "-k is 0: want 1 to 32"},
		{[]string{"-k=33", reads}, 2, "-k is 33: want 1 to 32"},
		{[]string{reads, "-k=5"}, 2, "put flags first"},
		{[]string{"-o", reads, reads}, 1, "is also an input"},
		{[]string{"-o", reads, "-"}, 1, "it seems to hold reads"},
		{[]string{"-o", write(t, zipped(">a\n")), reads}, 1, "it seems to hold reads"},
		{[]string{"-o", write(t, "\xff\xfe>\x00"), reads}, 1, "it seems to hold reads"},
		{[]string{"-o", filepath.Join(t.TempDir(), "absent", "histogram"), reads}, 1, "cannot make a file in"},
		{[]string{"-k=2", "-o", "/dev/full", reads}, 1, "writing the histogram"},
	} {
		exampletest.Exits(t, kmer(t, 3, c.args...), c.status, c.want)
	}
}
