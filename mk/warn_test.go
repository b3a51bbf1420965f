package mk_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/mk"
)

func TestOnlyFailuresAreWarnedOf(t *testing.T) {
	for want, try := range map[string]func(c *strictClass, cause error){
		"could not be shared with other processes": func(c *strictClass, cause error) {
			c.Export = func(mk.Device, mk.Span) (mk.Handle, error) { return mk.Handle{}, cause }
			exportTwice(c)
		},
		"no pinned memory": func(c *strictClass, cause error) {
			c.AllocPinned = func(mk.Device, int) (mk.Memory, error) { return mk.Memory{}, cause }
			k := c.open()
			memkind.PrepareStaging(k)
			memkind.PrepareStaging(k)
			succeeds(c.t, k.Close())
			memkind.PrepareStaging(k) // to be closed is no failure
		},
		"could not be given access": func(c *strictClass, cause error) {
			c.PeerAccess = func(_, _ mk.Device, m mk.Memory) (mk.Memory, error) { return m, cause }
			k := c.open()
			peer := must(mk.Open(c.Name + ":1"))
			_, _ = memkind.Reach(k, must(mk.Alloc[byte](peer, 1)))
			_, _ = memkind.Reach(k, must(mk.Alloc[byte](peer, 1)))
			succeeds(c.t, k.Close(), peer.Close())
		},
	} {
		t.Run(want, func(t *testing.T) {
			warnings := warn.Record(t)
			try(newStrictClass(t), errors.ErrUnsupported)
			try(newStrictClass(t), errors.New("the card is on fire"))
			if got := warnings(); len(got) != 1 || !strings.Contains(got[0], want) || !strings.Contains(got[0], "on fire") {
				t.Errorf("got the warnings %q", got)
			}
		})
	}
}

func exportTwice(c *strictClass) {
	c.Import = func(mk.Device, mk.Handle, int) (mk.Span, error) { return mk.Span{}, errors.ErrUnsupported }
	k := c.open()
	for size := range 2 {
		segment := must(memkind.NewSegment(k, 1+size))
		if segment.Export() != nil {
			c.t.Error("the segment has a handle")
		}
		succeeds(c.t, segment.Destroy())
	}
	succeeds(c.t, k.Close())
}

func TestAHandleThatIsTooLongIsWarnedOf(t *testing.T) {
	warnings, c := warn.Record(t), newStrictClass(t)
	c.Export = func(mk.Device, mk.Span) (mk.Handle, error) {
		return mk.Handle{Data: make([]byte, mk.MaxHandleBytes+1)}, nil
	}
	exportTwice(c)
	if got := warnings(); len(got) != 1 || !strings.Contains(got[0], "its handle has 513 bytes") {
		t.Errorf("got the warnings %q", got)
	}
}
