package coll

import (
	"context"
	"errors"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
)

// Agree returns nil on every member if all passed nil, and else the lowest failing member's error, with its rank. The
// team stays whole. Call it after a step that only some may fail, such as reading a file, so that all take one path.
//
// On the member that failed, the result wraps err itself. On the others it keeps the text, and what [errors.Is] and
// [errors.As] find of gogex's errors, a context's, a [syscall.Errno], io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist,
// fs.ErrExist and fs.ErrPermission.
//
// If the members cannot agree, as after a death, it fails as any collective does, and the result wraps this member's err too.
func Agree(ctx context.Context, t *gex.Team, err error) error {
	if t == nil {
		return errors.Join(collective.Agree.Wrap(errNilTeam), err)
	}
	return (*collective.Team)(t).Agree(ctx, err)
}
