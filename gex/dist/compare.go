package dist

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/coll/collective"
)

// maxShown is how much of a call's arguments a mismatch shows.
const maxShown = 8 << 10

func core(t *gex.Team) *collective.Team { return (*collective.Team)(t) }

// compare is the first step of each of the package's collectives, and a barrier. Once members are known to have the same
// identity, they all find the same fault in their arguments. A mismatch has them as shown, and leaves the team whole.
func compare(ctx context.Context, t *gex.Team, call collective.Kind, identity, shown string) error {
	type entry struct {
		digest [sha256.Size]byte
		length int
	}
	own := entry{sha256.Sum256([]byte(identity)), min(len(shown), maxShown)}
	all, err := collective.Exchange(ctx, core(t), collective.Call{Kind: call}, own, nil, nil)
	other := slices.IndexFunc(all, func(e entry) bool { return e.digest != all[0].digest })
	if other < 0 {
		return err
	}
	var texts [2][]byte
	for i, member := range [...]int{0, other} {
		texts[i] = make([]byte, all[member].length)
		copy(texts[i], shown)
		if err := coll.Broadcast(ctx, t, texts[i], member); err != nil {
			return call.Wrap(err)
		}
	}
	members := core(t).Members()
	return call.Wrap(fmt.Errorf("%w: %s passed %s and %s passed %s", gex.ErrMismatch, members.Name(0), texts[0], members.Name(other), texts[1]))
}

// agree is coll.Agree as a later step of a call, whose name it has in stall reports. Its error is yet to be given that name.
func agree(ctx context.Context, t *gex.Team, call collective.Kind, failure error) error {
	_, err := collective.Exchange(ctx, core(t), collective.Call{Kind: call, Count: 1}, struct{}{}, failure, nil)
	return cmp.Or(errors.Unwrap(err), err)
}
