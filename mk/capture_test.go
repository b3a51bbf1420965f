package mk_test

import (
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/mk"
)

func TestNothingIsEnqueuedWhenTheDriverCannotTellACapture(t *testing.T) {
	var broken atomic.Bool
	var class string
	r := newStreamRig(t, func(c *mk.Class) {
		class = c.Name
		c.StreamCapturing = func(mk.Device, any) (bool, error) {
			if broken.Load() {
				return false, errStreamFirst
			}
			return false, nil
		}
	})
	s, dst, src := r.stream(), r.buffer(1), r.buffer(2)
	r.ok(errOf(mk.StreamOf(s, class)))
	broken.Store(true)
	err := mk.CopyAsync(s, dst, src)
	broken.Store(false)
	r.is("CopyAsync", err, errStreamFirst)
	r.count("CopyAsync", &r.asyncCopies, 0)

	r.ok(mk.CopyAsync(s, dst, src))
	r.ok(s.Close())
	r.count("CopyAsync", &r.asyncCopies, 1)
}
