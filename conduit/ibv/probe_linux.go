package ibv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

const (
	// How long a rank waits for the probes that matter. It waits longer for its first answer if it cannot fall back.
	autoPatience, namedPatience = 3 * time.Second, 20 * time.Second
	// probeGrace is how long after the latest answer it waits for the rest, which rails that are apart never give.
	probeGrace = 300 * time.Millisecond
)

// prober finds out which ports reach which, with a mailbox on each until the rails are chosen.
type prober struct {
	config *options
	ports  []*probedPort
	cards  []card

	waker     waker // ends the goroutine of answer
	answering sync.WaitGroup
	news      chan struct{} // of ended

	mu      sync.Mutex
	ended   map[probe]bool // true if it was answered, and false if it cannot be sent
	refusal error          // the first of those
}

type probedPort struct {
	mailbox
	completions *verbs.Completions
	buffers     []byte
	region      verbs.Region
}

// newProber takes over the ports' devices.
func newProber(config *options, ports []port) (*prober, error) {
	pr := &prober{config: config, news: make(chan struct{}, 1), ended: map[probe]bool{}}
	why := pr.waker.open()
	for _, p := range ports {
		if pr.waker.fd < 0 {
			break
		}
		probed := new(probedPort)
		if err := probed.start(config, p); err != nil {
			why = errors.Join(why, fmt.Errorf("%v: %w", p, explainPinning(err)), probed.stop())
		} else {
			pr.ports = append(pr.ports, probed)
		}
	}
	for _, p := range ports {
		if !slices.ContainsFunc(pr.ports, func(kept *probedPort) bool { return kept.port.device == p.device }) {
			why = errors.Join(why, p.device.Close())
		}
	}
	if len(pr.ports) == 0 {
		return nil, conduit.Unusable(errors.Join(why, pr.waker.close()))
	}
	return pr, nil
}

func (p *probedPort) start(config *options, on port) (err error) {
	if p.completions, err = on.device.NewCompletions(2 * helloDepth); err != nil {
		return err
	}
	if p.buffers, p.region, err = newBuffers(on.device, mailboxBytes); err != nil {
		return err
	}
	return p.open(config, on, p.buffers, p.region.LocalKey, p.completions)
}

func (p *probedPort) stop() error {
	err := p.close()
	if p.buffers != nil {
		err = errors.Join(err, p.region.Close(), unix.Munmap(p.buffers))
	}
	if p.completions != nil {
		err = errors.Join(err, p.completions.Close())
	}
	return err
}

func (pr *prober) close() (err error) {
	pr.waker.ring()
	pr.answering.Wait()
	for _, p := range pr.ports {
		err = errors.Join(err, p.stop())
	}
	for _, p := range pr.ports {
		err = errors.Join(err, p.port.device.Close())
	}
	return errors.Join(err, pr.waker.close())
}

// answer serves probes and their answers until close. An adapter that fails shows as one that cannot be reached.
func (pr *prober) answer() {
	fds := []unix.PollFd{{Fd: int32(pr.waker.fd), Events: unix.POLLIN}}
	for _, p := range pr.ports {
		fds = append(fds, unix.PollFd{Fd: int32(p.completions.FD()), Events: unix.POLLIN})
	}
	for fds[0].Revents == 0 {
		for place, p := range pr.ports {
			acknowledge(p.completions, fds[1+place])
			_ = p.completions.Arm()
			for batch, _ := p.completions.Poll(); len(batch) > 0; batch, _ = p.completions.Poll() {
				for i := range batch {
					if h, arrived, _ := p.take(&batch[i]); arrived && int(h.Queue) < len(pr.cards[h.From].Ports) {
						pr.heard(probe{place, int(h.From), int(h.Queue)}, h.Flags&wantsReply != 0)
					}
				}
			}
		}
		_, _ = unix.Poll(fds, -1) // it may end early
	}
}

func (pr *prober) heard(p probe, question bool) {
	if question {
		_ = pr.send(p, probing) // the other rank reports the silence
	} else {
		pr.end(p, nil)
	}
}

func (pr *prober) send(p probe, flags uint32) error {
	return pr.ports[p.From].send(hello{To: uint32(p.Rank), Queue: uint32(p.From), Flags: flags}, pr.cards[p.Rank].Ports[p.To])
}

func (pr *prober) end(p probe, refusal error) {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	pr.ended[p], pr.refusal = pr.ended[p] || refusal == nil, cmp.Or(pr.refusal, refusal)
	doorbell.Notify(pr.news)
}

// repeat has a goroutine for each probe, as the search for a neighbour that is not there takes a second.
func (pr *prober) repeat(ctx context.Context, p probe) {
	for pause := firstPause; ; pause = min(2*pause, probeGrace/3) {
		if err := pr.send(p, probing|wantsReply); err != nil && !unresolved(err) {
			pr.end(p, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pr.mu.Lock()
		_, ended := pr.ended[p]
		pr.mu.Unlock()
		if ended {
			return
		}
	}
}

// run returns this rank's probes that were answered. It goes on answering others' afterwards.
func (pr *prober) run(ctx context.Context, cards []card) ([]probe, error) {
	pr.cards = cards
	pr.answering.Go(pr.answer)
	probes := probesOf(pr.config.Rank, cards)
	var repeating sync.WaitGroup
	defer repeating.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, p := range probes {
		repeating.Go(func() { pr.repeat(ctx, p) })
	}
	ticker := time.NewTicker(firstPause)
	defer ticker.Stop()
	// Ticks are counted, so that time for which this process did not run is held against nobody.
	for waited, quiet := time.Duration(0), time.Duration(0); ; {
		answered, open := pr.sort(probes)
		patience := autoPatience
		if pr.config.Named && answered == nil {
			patience = namedPatience
		}
		if open == nil || waited >= patience || quiet >= probeGrace && !pr.anyMatters(open, answered) {
			return answered, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-pr.news:
			quiet = 0
		case <-ticker.C:
			waited, quiet = waited+firstPause, quiet+firstPause
		}
	}
}

func (pr *prober) sort(probes []probe) (answered, open []probe) {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	for _, p := range probes {
		if yes, ended := pr.ended[p]; yes {
			answered = append(answered, p)
		} else if !ended {
			open = append(open, p)
		}
	}
	return answered, open
}

// anyMatters reports whether some port has yet to hear from a rank, and no faster one has.
func (pr *prober) anyMatters(open, answered []probe) bool {
	return slices.ContainsFunc(open, func(p probe) bool {
		return !slices.ContainsFunc(answered, func(a probe) bool {
			return a.Rank == p.Rank && (a.From == p.From || pr.ports[a.From].port.Speed > pr.ports[p.From].port.Speed)
		})
	})
}
