package rpc

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
)

// maxDepth is how many slices, arrays, maps, pointers, structs and interfaces may lie around any part of a value.
const maxDepth = 1000

var (
	errTooDeep   = fmt.Errorf("%w: the value is cyclic, or more than %d levels deep", gex.ErrBounds, maxDepth)
	errMalformed = errors.New("the value is malformed")
)

// budget counts the memory that a value takes. Sender and receiver count alike, so the sender is the one to refuse.
type budget struct{ limit, spent int }

func (b *budget) spend(count int, size uintptr) error {
	if size != 0 && uintptr(count) > uintptr(b.limit-b.spent)/size {
		return b.exceeded()
	}
	b.spent += count * int(size)
	return nil
}

func (b *budget) exceeded() error {
	return fmt.Errorf("%w: the value takes more than %d bytes (rpc.WithMaxSize sets that)", gex.ErrBounds, b.limit)
}

// catch turns a panic, as in a type's own marshalling methods, into an error.
func catch(err *error) {
	if p := recover(); p != nil {
		*err = panicError(p)
	}
}
