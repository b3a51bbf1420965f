package ofi

import (
	"errors"
	"os"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

const stuckWords = `rank 0.*efa efa0 has not closed an endpoint in 10s.*libfabric 2\.5`

func TestEndlessCloseEndsTheRank(t *testing.T) {
	t.Parallel()
	if os.Getenv(libraryVariable) == "" {
		if out, err := rerun(t, t.Name(), "efa"); err == nil || !regexp.MustCompile(`gex: `+stuckWords+`.*\n$`).Match(out) {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	j := newRig(t, 2)
	a := j.ranks[0]
	a.job.Timeout = time.Second
	word, window := new(atomic.Int32), new(conduit.Window)
	window.Addr, window.Key = must(a.Register(conduit.Memory{Kind: mk.Host, Bytes: 4, Host: raw.BytesOf(word)})).Remote()
	j.complete(j.ranks[1], 0, conduit.Transfer{Window: window, Host: make([]byte, 4)})
	word.Store(-3)
	time.AfterFunc(30*time.Second, func() { word.Store(0) })
	a.Drop(1)
	t.Error("Drop has returned")
}

// Only the conduit's own buffers are at stake then, so the program may go on.
func TestEndlessCloseForMessagesIsAnError(t *testing.T) {
	t.Parallel()
	if !onLibrary(t, "efa") {
		return
	}
	c := must(open(&conduit.Job{Size: 1, Timeout: time.Second, Settings: os.Getenv, Named: true})).(*endpoint)
	word := new(atomic.Int32)
	must(c.port.Register(libfabric.Memory{Address: uintptr(raw.Data(raw.BytesOf(word))), Bytes: 4}))
	word.Store(-3)
	time.AfterFunc(30*time.Second, func() { word.Store(0) })
	if err := c.Close(); err == nil || !regexp.MustCompile(stuckWords).MatchString(err.Error()) || c.inbound.slabs == nil {
		t.Errorf("got %v, with %d slabs still mapped", err, len(c.inbound.slabs))
	}
}

func TestDeafRankSaysWhy(t *testing.T) {
	if !onLibrary(t, "cxi") {
		return
	}
	for name, c := range map[string]struct {
		variables []string
		want      string
	}{
		"it hears":   {nil, `^$`},
		"at the cap": {[]string{"GOGEX_OFI_DEAF"}, `^gex: rank 0 receives nothing on cxi cxi0.*limit is \d+\n$`},
		"no memory":  {[]string{"GOGEX_OFI_DEAF", "GOGEX_OFI_PINNED"}, `^gex: rank 0 receives nothing on cxi cxi0.*ulimit -l.*\n$`},
	} {
		t.Run(name, func(t *testing.T) {
			j := newRig(t, 1)
			a := j.ranks[0]
			a.job.Timeout, a.job.Peers = time.Second, make([]int, maxReceives/maxSending)
			for _, variable := range c.variables {
				t.Setenv(variable, "1")
			}
			log, stderr := must(os.Create(t.TempDir()+"/log")), os.Stderr
			os.Stderr = log
			defer func() { os.Stderr = stderr }()
			checks, last := 0, a.stall.checked
			j.until("the checks", func() bool {
				if a.stall.checked != last {
					checks, last = checks+1, a.stall.checked
				}
				return checks > 16
			})
			out, err := os.ReadFile(log.Name())
			if err = errors.Join(err, log.Close()); err != nil || !regexp.MustCompile(c.want).Match(out) {
				t.Errorf("got %q and %v, want %s", out, err, c.want)
			}
		})
	}
}
