package collective

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Exchange is the collective step of making something. It returns every member's info, which holds no pointer, or else
// on every member the lowest one's failure, and the team then stays whole.
//
// undo, if not nil, runs if it fails in any way. After a member's failure, all have run it before any returns.
//
// An all-gather keeps the call's place in the order, and is all that it costs when nobody has failed.
func Exchange[Info any](ctx context.Context, t *Team, call Call, info Info, failure error, undo func()) ([]Info, error) {
	type entry struct {
		info   Info
		failed bool
	}
	own, entries := entry{info, failure != nil}, make([]entry, t.members.Size())
	err := call.Kind.Wrap(t.job.engine.OutsideHandler())
	if err == nil {
		defer t.makings.begin()()
		err = t.Run(ctx, &call, raw.Bytes(entries), raw.BytesOf(&own))
	}
	if err != nil || slices.ContainsFunc(entries, func(e entry) bool { return e.failed }) {
		if undo != nil {
			undo()
		}
		if err == nil {
			err = call.Kind.Wrap(cmp.Or(t.makings.unanimous(failure), wire.ErrMalformed))
		}
		return nil, err
	}
	infos := make([]Info, len(entries))
	for member, e := range entries {
		infos[member] = e.info
	}
	return infos, nil
}

// Agree is an Exchange of nothing but failures. If it cannot be had, this member's own failure is not lost.
func (t *Team) Agree(ctx context.Context, failure error) error {
	_, err := Exchange(ctx, t, Call{Kind: Agree}, struct{}{}, failure, nil)
	if _, shared := errors.AsType[*SharedFailure](err); err == nil || failure == nil || shared {
		return err
	}
	return errors.Join(err, failure)
}

// AddHandler is collective. It installs run on this member, unless that brings a failure, and returns each member's id
// for it. Members must agree on identity, and a mismatch shows their calls as shown. A barrier must follow before any sends.
func (t *Team) AddHandler(ctx context.Context, kind Kind, identity, shown string, run func(*wire.Message), failure error,
) ([]wire.HandlerID, error) {
	type info struct {
		digest [12]byte
		id     wire.HandlerID
	}
	sum, call, remove := sha256.Sum256([]byte(identity)), Call{Kind: kind}, func() {}
	own := info{digest: [12]byte(sum[:])}
	if failure == nil {
		if own.id, failure = t.job.engine.AddHandler(t.members, run); failure == nil {
			remove = func() { t.job.engine.RemoveHandler(own.id) }
		}
	}
	all, err := Exchange(ctx, t, call, own, failure, remove)
	ids := make([]wire.HandlerID, len(all))
	for member, other := range all {
		if ids[member] = other.id; other.digest != all[0].digest {
			remove()
			return nil, t.showMismatch(ctx, call, shown, member)
		}
	}
	return ids, err
}

// showMismatch is collective, once all have seen that a member differs from the first. Only then do the calls' texts travel.
func (t *Team) showMismatch(ctx context.Context, call Call, shown string, member int) error {
	var own [256]byte
	copy(own[:], shown)
	all, err := Exchange(context.WithoutCancel(ctx), t, call, own, nil, nil)
	if err != nil {
		return err
	}
	text := func(member int) string { return string(bytes.TrimRight(all[member][:], "\x00")) }
	return t.Fail(call, t.Mismatch(0, text(0), member, text(member)))
}
