package ofi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/conduit"
)

// How long a rank waits for its anchor, where it can fall back and where it cannot.
const autoPatience, namedPatience = 5 * time.Second, 20 * time.Second

// network is equal for ranks that may be able to reach one another.
func (c *endpoint) network() string {
	network := fmt.Sprintf("%s with addresses of %d bytes", c.offer.Provider, len(c.port.Name))
	if vni, _, _ := strings.Cut(os.Getenv("SLINGSHOT_VNIS"), ","); vni != "" && core(c.offer.Provider) == "cxi" {
		network += " and VNI " + vni
	}
	return network
}

// Card implements conduit.Endpoint.
func (c *endpoint) Card() []byte { return slices.Concat([]byte(c.network()), []byte{0}, c.port.Name) }

func splitCard(card []byte) (network, name []byte) {
	network, name, _ = bytes.Cut(card, []byte{0})
	return network, name
}

// Reaches implements conduit.Endpoint.
func (c *endpoint) Reaches(peer int) error {
	own, _ := splitCard(c.cards[c.job.Rank])
	if theirs, _ := splitCard(c.cards[peer]); len(theirs) == 0 {
		return fmt.Errorf("ofi: rank %d has no provider", peer)
	} else if !bytes.Equal(own, theirs) {
		return conduit.Unusable(fmt.Errorf("ofi: rank %d is on %s, and rank %d on %s; start all ranks in one step, with one GEX_OFI_PROVIDER",
			c.job.Rank, own, peer, theirs))
	}
	return nil
}

// Connect finds out whether the fabric carries this rank's messages. The lowest rank of each network is its anchor, and
// the ranks that it answers are taken to reach one another too.
func (c *endpoint) Connect(ctx context.Context, cards [][]byte) error {
	c.cards = cards
	c.answerHellos()
	if err := c.Reaches(0); err != nil && c.job.Named {
		return err
	}
	anchor, patience := 0, autoPatience
	for c.Reaches(anchor) != nil {
		anchor++
	}
	if anchor == c.job.Rank {
		return nil
	} else if c.job.Named {
		patience = namedPatience
	}
	patience = min(patience, max(c.job.Timeout/2, time.Second))
	c.mu.Lock()
	p := c.peer(anchor)
	c.tell(p, kindHello, note{}, nil)
	c.mu.Unlock()
	select {
	case <-c.welcomed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	silence := fmt.Errorf("ofi: rank %d does not answer on %v in %v; %s", anchor, c.offer, patience, cure(c.offer.Provider))
	return conduit.Unusable(errors.Join(silence, p.failure))
}

// answerHellos makes progress until Start. What peers send that have started sooner is kept for Poll.
func (c *endpoint) answerHellos() {
	c.greeting.Go(func() {
		for !c.started.Load() {
			c.Arm()
			c.mu.Lock()
			worked, blocked := c.progress(), !c.news.empty()
			c.mu.Unlock()
			if blocked { // Sleep would not
				time.Sleep(time.Millisecond)
			} else if !worked && !c.started.Load() {
				c.Sleep()
			}
			c.Disarm()
		}
	})
}

// Start leaves progress to Poll from now on.
func (c *endpoint) Start() {
	c.started.Store(true)
	c.Wake()
	c.greeting.Wait()
}
