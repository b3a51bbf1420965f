package coll

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// MaxExchangeBytes is the most that one member receives in an Exchange: 4 GiB.
const MaxExchangeBytes = collective.MaxExchangeBytes

// Exchange is an all-to-all in which only the senders know the lengths. It sends parts[i] to rank i, and returns what
// each rank has sent to this one, in new memory. There is a part for each member. Parts may be empty, and may overlap.
//
// If any member would receive more than [MaxExchangeBytes], all get gex.ErrBounds, nothing moves, and the team stays whole.
func Exchange[T any](ctx context.Context, t *gex.Team, parts [][]T) ([][]T, error) {
	received := make([][]T, len(parts))
	if err := run(ctx, t, exchange(t, received, parts), nil, nil); err != nil {
		return nil, err
	}
	return received, nil
}

// ExchangeNB starts an Exchange that puts its result in dst, which has an entry for each member and may be parts.
func ExchangeNB[T any](t *gex.Team, dst, parts [][]T) gex.Event {
	return start(t, exchange(t, dst, parts), nil, nil)
}

func exchange[T any](t *gex.Team, dst, parts [][]T) *collective.Call {
	info, x := elem.Of[T](), &collective.Extra{Parts: make([][]byte, len(parts))}
	for i, part := range parts {
		x.Parts[i] = raw.Bytes(part)
	}
	switch {
	case t == nil:
	case len(parts) != t.Size():
		x.Err = fmt.Errorf("%w: parts has %d entries, and the team %d ranks", gex.ErrBounds, len(parts), t.Size())
	case len(dst) != t.Size():
		x.Err = fmt.Errorf("%w: dst has %d entries, and the team %d ranks", gex.ErrBounds, len(dst), t.Size())
	}
	x.Room = func(offsets []int) []byte {
		all := make([]T, offsets[len(dst)]/info.Size)
		for i := range dst {
			from, to := offsets[i]/info.Size, offsets[i+1]/info.Size
			dst[i] = all[from:to:to] // so that appending to one leaves the next alone
		}
		return raw.Bytes(all)
	}
	return &collective.Call{Kind: collective.ExchangeParts, Elem: info, Extra: x}
}
