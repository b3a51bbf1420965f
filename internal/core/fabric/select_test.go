package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/conduit"
	_ "github.com/gogex/gogex/conduit/smp"
	"github.com/gogex/gogex/internal/core/settings"
)

// scripted is a conduit that carries nothing. Its script has a letter for each rank: that of its network, or x if it
// cannot open, or y if it cannot connect, or u if its hardware is unusable, or n if that shows as it negotiates.
// A "!" at the end asks for the hardware.
type scripted struct {
	conduit.Conduit
	script string
	rank   int
}

// scriptedRDMA is one that claims to have RDMA.
type scriptedRDMA struct {
	*scripted
	conduit.RDMA
}

// neverStarted is one whose Connect fails.
type neverStarted struct{ *scripted }

func (neverStarted) Start() { panic("Start after a failed Connect") }

var openEnds atomic.Int32

// The scripts come from variables, and one that is unset fails its Probe. They come before every real network.
func init() {
	for name, preference := range map[string]int{"first": 290, "second": 280} {
		variable := "GEX_" + strings.ToUpper(name)
		script := func() string { return Settings(settings.Values{})(variable) }
		conduit.Register(&conduit.Provider{
			Name: name, Preference: preference, Rounds: 1, Variables: []string{variable},
			Probe: func() error { return map[string]error{"": errors.New("no script")}[script()] },
			Asked: func(conduit.Settings) bool { return strings.HasSuffix(script(), "!") },
			Open: func(job *conduit.Job) (conduit.Endpoint, error) {
				if script()[job.Rank] == 'u' {
					return nil, conduit.Unusable(errors.New("plug it in"))
				}
				if script()[job.Rank] == 'x' {
					return nil, errors.New("cannot open")
				}
				openEnds.Add(1)
				if script()[job.Rank] == 'y' {
					return neverStarted{&scripted{script: script(), rank: job.Rank}}, nil
				}
				return scriptedRDMA{scripted: &scripted{script: script(), rank: job.Rank}}, nil
			},
		})
	}
	conduit.Register(&conduit.Provider{ // as UDP is
		Name: "plain", Preference: 270, Probe: func() error { return map[string]error{"": errors.New("no script")}[os.Getenv("GEX_PLAIN")] },
		Open: func(job *conduit.Job) (conduit.Endpoint, error) {
			openEnds.Add(1)
			return &scripted{script: os.Getenv("GEX_PLAIN"), rank: job.Rank}, nil
		},
	})
	// With this as its shared memory, a job in one process is as one with a rank on each host.
	smp := conduit.Providers()[0]
	conduit.Register(&conduit.Provider{Name: "apart", Preference: 301, OpenShared: func(job *conduit.Job, host conduit.Host) (conduit.SharedMemory, error) {
		end, err := smp.OpenShared(job, host)
		if job.Settings("GEX_FIRST") == "" {
			return end, err
		}
		return apart{end, job.Rank}, err
	}})
}

type apart struct {
	conduit.SharedMemory
	rank int
}

func (a apart) Card() []byte { return []byte{byte(a.rank)} }

func (s *scripted) Card() []byte { return []byte{1} }
func (s *scripted) Close() error { openEnds.Add(-1); return nil }

func (s *scripted) Negotiate(_ context.Context, cards [][]byte) ([]byte, error) {
	if s.script[s.rank] == 'n' {
		return nil, conduit.Unusable(errors.New("no way out"))
	}
	return append(cards[s.rank], 2), nil
}

func (s *scripted) Connect(_ context.Context, cards [][]byte) error {
	for rank, card := range cards {
		if s.script[rank] == 'n' && len(card) > 0 {
			return errors.New("a card of a rank that has given up")
		}
	}
	return map[byte]error{'y': errors.New("cannot connect")}[s.script[s.rank]]
}

func (s *scripted) Reaches(peer int) error {
	if theirs := s.script[peer]; theirs != s.script[s.rank] && theirs != 'y' {
		return errors.New("another network")
	}
	return nil
}

func TestSelection(t *testing.T) {
	for _, c := range []struct {
		asked, first, second string
		routes               string // for each rank, the initial of its conduit to each; in capitals for RDMA
		open                 int32
		failure              string
	}{
		{first: "aaaa", second: "aaaa", routes: "aFFF FaFF FFaF FFFa", open: 4},
		{first: "aabb", second: "aaaa", routes: "aFss Fass ssaF ssFa", open: 8},
		{first: "axay", second: "aaaa", routes: "asFs SaSS Fsas SSSa", open: 6},
		{first: "abcd", second: "aaaa", routes: "aSSS SaSS SSaS SSSa", open: 4},
		{first: "anaa", second: "aaaa", routes: "asFF SaSS FsaF FsFa", open: 7},
		{asked: "first", first: "anaa", failure: "no way out; with the conduit at auto"},
		{first: "aaxa!", second: "aaaa", failure: "cannot open"},
		{first: "uuuu!", second: "aaaa", routes: "aSSS SaSS SSaS SSSa", open: 4},
		{asked: "second", first: "aaaa", second: "aaaa", routes: "aSSS SaSS SSaS SSSa", open: 4},
		{asked: "first", first: "aaxa", failure: "cannot open; with the conduit at auto"},
		{asked: "first", first: "aaay", failure: "cannot connect"},
		{asked: "first", first: "aabb", failure: "no conduit reaches ranks 2-3: they share no memory, and another network"},
	} {
		t.Run(fmt.Sprint(c.asked, "_", c.first, "_", c.second), func(t *testing.T) {
			t.Setenv("GEX_FIRST", c.first)
			t.Setenv("GEX_SECOND", c.second)
			values, _ := Resolve(settings.Values{Conduit: c.asked}, nil)
			fabrics, err := InProcess(t.Context(), 4, values)
			if (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
			open := openEnds.Load()
			var routes []string
			for _, f := range fabrics {
				var initials string
				for peer := range fabrics {
					initial := f.Name(peer)[:1]
					if f.Engine.RDMA(peer) != nil {
						initial = strings.ToUpper(initial)
					}
					initials += initial
				}
				routes, err = append(routes, initials), cmp.Or(err, f.Close())
			}
			if got := strings.Join(routes, " "); got != c.routes || open != c.open || openEnds.Load() != 0 {
				t.Errorf("got the routes %q with %d endpoints open and %d after Close, want %q with %d", got, open, openEnds.Load(), c.routes, c.open)
			}
		})
	}
}

func TestOnlyConduitsThatEncryptServeAJobThatMust(t *testing.T) {
	t.Setenv("GEX_FIRST", "aa")
	values, _ := Resolve(settings.Values{Conduit: "first", UDPEncrypt: true}, nil)
	if _, err := InProcess(t.Context(), 2, values); err == nil || !strings.Contains(err.Error(), "first does not encrypt") {
		t.Errorf("got %v", err)
	}
}

func TestNamesAndVariables(t *testing.T) {
	_, err := Resolve(settings.Values{SMPRingSize: 1000}, []string{"GEX_CONDUIT=pigeon"})
	for _, want := range []string{`GEX_CONDUIT="pigeon": want one of auto, apart, smp, first, second`, "Config.SMPRingSize is 1000"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	if got := UnknownSettings([]string{"GEX_FIRST=a", "GEX_THIRD=a"}); len(got) != 1 || !strings.Contains(got[0], "GEX_THIRD") {
		t.Errorf("got %q", got)
	}
	err = card{Candidates: []string{"smp"}}.agrees(card{Candidates: []string{"smp", "first"}}, 0, 1)
	if err == nil || !strings.Contains(err.Error(), "rank 1 has [smp first]") {
		t.Errorf("with different conduits: %v", err)
	}
}
