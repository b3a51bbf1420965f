package kernels_test

import (
	"cmp"
	"errors"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/testing/ptx"
)

// A mutation is pairs of a pattern and what replaces it.
type mutation []string

func (m mutation) apply(t *testing.T) map[string]*ptx.Kernel {
	text := kernels.PTX[strings.Index(kernels.PTX, ".entry "+kernels.Fused):]
	for pair := range slices.Chunk(m, 2) {
		before := text
		if text = regexp.MustCompile(pair[0]).ReplaceAllString(text, pair[1]); text == before {
			t.Fatalf("the PTX has no %s", pair[0])
		}
	}
	return compileFused(t, text)
}

// heldBack keeps each 16-byte store in registers until the thread's next, or until one of some instructions.
func heldBack(until string) mutation {
	const flush = "@%held st.global.v4.b32 [%to], {%v0, %v1, %v2, %v3}; mov.pred %held, 0; "
	return mutation{
		`\.reg \.pred\s+%p<.*`, "$0 .reg .pred %held; .reg .b64 %to; .reg .b32 %v<4>; mov.pred %held, 0;",
		`st\.global\.v4\.u32\s+\[(%rd\d+)\]`, "st.global.v4.u32 [$1+0]",
		`st\.global\.v4\.u32\s+\[(%rd\d+)\+(-?\d+)\], \{(\S+), (\S+), (\S+), (\S+)\};`,
		flush + "add.s64 %to, $1, $2; mov.b32 %v0, $3; mov.b32 %v1, $4; mov.b32 %v2, $5; mov.b32 %v3, $6; mov.pred %held, 1;",
		until, flush + "$0",
	}
}

// tolerant lets a case fail.
type tolerant struct {
	testing.TB
	failed bool
}

func (t *tolerant) Fatalf(string, ...any) {
	t.failed = true
	runtime.Goexit()
}

// outcome runs a case, and returns what the interpreter found, whatever the case made of the results.
func outcome(t *testing.T, k map[string]*ptx.Kernel, name string, seed uint64) error {
	c := fusedtest.Cases[slices.IndexFunc(fusedtest.Cases, func(c fusedtest.Case) bool { return c.Name == name })]
	g, inner, done := newGPUs(k, seed), &tolerant{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		c.Once(inner, g, seed)
	}()
	if <-done; !inner.failed {
		return nil
	}
	return cmp.Or(g.RunUntil(func() bool { return true }), errors.New("a wrong result"))
}

func TestTheInterpreterCatchesBrokenProtocols(t *testing.T) {
	const seeds = 20
	for _, c := range []struct {
		name, run string
		caught    int // by at least so many seeds
		mutation
	}{
		{"data held back only until the barrier", "EveryReduction", 0, heldBack(`bar\.red`)},
		{"flag before its data", "EveryReduction", seeds, heldBack(`ld\.acquire|ret;`)},
		{"no release", "EveryReduction", seeds, mutation{`st\.release\.sys`, "st.relaxed.sys"}},
		{"no acquire", "EveryReduction", seeds, mutation{`ld\.acquire\.sys`, "ld.relaxed.sys"}},
		{"release by a fence", "EveryReduction", 0, mutation{`st\.release\.sys`, "fence.acq_rel.sys; st.relaxed.sys"}},
		{"release to one GPU", "EveryReduction", seeds, mutation{`st\.release\.sys`, "fence.acq_rel.gpu; st.relaxed.sys"}},
		{"acquire from one GPU", "EveryReduction", seeds, mutation{`ld\.acquire(\.sys.*;)`, "ld.relaxed$1 fence.acq_rel.gpu;"}},
		{"flag for one GPU", "EveryReduction", seeds, mutation{`st\.release\.sys`, "st.release.gpu"}},
		{"no barriers", "EveryReduction", seeds, mutation{`bar\.red\.or\.pred\s+(\S+), 0,`, "mov.pred $1,"}},
		{"a gate that orders nothing", "Gate", seeds / 2, mutation{`st\.release\.gpu`, "st.relaxed.gpu"}},
		{"blocks that end out of order", "LateMember", 1, mutation{`atom\.acq_rel`, "atom.relaxed"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			k, caught, unordered := c.apply(t), 0, 0
			for seed := range uint64(seeds) {
				err := outcome(t, k, c.run, seed)
				if err == nil {
					continue
				}
				if caught++; c.caught == 0 {
					t.Fatalf("seed %d: a harmless change gives %v", seed, err)
				}
				// In other seeds, an old signature stops the kernel before it takes any data.
				if errors.Is(err, ptx.ErrRace) || errors.Is(err, ptx.ErrUnwritten) {
					unordered++
				}
			}
			t.Logf("%d seeds of %d fail, %d by an access that is out of order", caught, seeds, unordered)
			if caught < c.caught || 2*unordered < c.caught {
				t.Errorf("want at least %d, and half of those by an access", c.caught)
			}
		})
	}
}
