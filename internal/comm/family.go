package comm

import (
	"context"
	"sync/atomic"
)

// A Family is all the members of a Comm, where one program drives them. None waits for another's Close.
type Family struct {
	open atomic.Int64
	end  func(context.Context) error
}

// NewFamily returns a Family whose last member to close calls end.
func NewFamily(members int, end func(context.Context) error) *Family {
	f := &Family{end: end}
	f.open.Store(int64(members))
	return f
}

func (f *Family) leave(ctx context.Context) error {
	if f.open.Add(-1) != 0 {
		return nil
	}
	return f.end(ctx)
}
