//go:build linux && !gex_portable

package gpu_test

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/mk"
)

const handlesVariable = "GOGEX_TEST_HANDLES"

func TestSharingBetweenProcesses(t *testing.T) {
	eachVendorAndHIP(t, "5", func(b *bench) {
		if handles := os.Getenv(handlesVariable); handles != "" {
			importAndSwap(b, strings.Fields(handles))
			return
		}
		k := b.open(0)
		d, buf := b.deviceOf(k), b.upload(k, 0, 1, 2, 3, 4, 5, 6, 7)
		// One has its offset in the span, and the other in the pointer.
		first := must(b.hooks.Export(d, b.spanOf(buf.Slice(1, 3))))
		second := must(b.hooks.Export(d, b.spanOf(must(b.wrapPointer(k, buf.Addr()+5, 2)))))
		gputest.Rerun(b.T, handlesVariable+"="+hex.EncodeToString(first.Data)+" "+hex.EncodeToString(second.Data))
		b.wantBytes(buf, 0, 5, 6, 3, 4, 1, 2, 7)

		if b.double { // real drivers differ in these
			const invalidContext = 201
			b.wantCode(failure(b.hooks.Import(d, first, 2)), invalidContext)
			pooled := must(mk.AllocAsync[byte](must(k.NewStream()), 1))
			b.wantText(failure(b.hooks.Export(d, b.spanOf(pooled))), "IpcGetMemHandle")
		}
	})
}

// importAndSwap exchanges two spans of one allocation, which two kinds import.
func importAndSwap(b *bench, handles []string) {
	one, other := b.deviceOf(b.open(0)), b.deviceOf(b.open(0))
	handle := func(i int) mk.Handle { return mk.Handle{Data: must(hex.DecodeString(handles[i]))} }
	b.wantIs(failure(b.hooks.Import(one, handle(0), 3)), errs.ErrBounds)
	b.wantText(failure(b.hooks.Import(one, mk.Handle{Data: handle(0).Data[1:]}, 2)), "a handle has 80 bytes")

	first, again := must(b.hooks.Import(one, handle(0), 2)), must(b.hooks.Import(one, handle(0), 2))
	second := must(b.hooks.Import(other, handle(1), 2))
	kept := mk.Span{Memory: mk.Memory{Host: make([]byte, 2)}, Bytes: 2}
	b.check(b.hooks.Copy(one, kept, first), b.hooks.Unimport(one, first.Memory))
	b.check(b.hooks.Copy(one, again, second), b.hooks.Unimport(one, again.Memory))
	b.check(b.hooks.Unimport(other, second.Memory))

	second = must(b.hooks.Import(other, handle(1), 2)) // opens it anew
	b.check(b.hooks.Copy(other, second, kept), b.hooks.Unimport(other, second.Memory))
}
