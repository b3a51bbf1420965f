package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

func TestRoomToGrow(t *testing.T) {
	for name, fn := range map[string]any{
		"NewSegment": gex.NewSegment[int], "WrapSegment": gex.WrapSegment[int], "Alloc": gex.Alloc[int],
		"NewHeap": (*gex.Client).NewHeap, "gextest.Run": gextest.Run,
	} {
		if !reflect.TypeOf(fn).IsVariadic() {
			t.Errorf("%s takes no options", name)
		}
	}
	// Programs write these as unkeyed literals.
	for typ, want := range map[reflect.Type]string{
		reflect.TypeFor[gex.Signal]():    "At Op Value",
		reflect.TypeFor[gex.Dim]():       "Count DstStride SrcStride",
		reflect.TypeFor[gex.PeerError](): "Rank Err",
	} {
		var names []string
		for field := range typ.Fields() {
			names = append(names, field.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%v has the fields %s, want %s", typ, got, want)
		}
	}
}

func TestTypes(t *testing.T) {
	ptr := reflect.TypeFor[gex.Ptr[int32]]()
	if ptr.Size() != 16 {
		t.Errorf("a Ptr has %d bytes", ptr.Size())
	}
	if ptr.ConvertibleTo(reflect.TypeFor[gex.Ptr[float32]]()) {
		t.Error("a Ptr converts to another type's without Cast")
	}
	if am.MaxArgs != 8 || am.MaxMedium != 64<<10 {
		t.Errorf("messages carry %d arguments and %d bytes", am.MaxArgs, am.MaxMedium)
	}
	var err error = &gex.PeerError{Rank: 31, Err: io.EOF}
	if !errors.Is(err, io.EOF) || !strings.Contains(err.Error(), "31") {
		t.Errorf("%q hides its rank or its cause", err)
	}
}

// TestPtrOutlivesItsClient keeps a Ptr from one client to the next, which makes its segments in the same order.
func TestPtrOutlivesItsClient(t *testing.T) {
	ctx := deadline(t)
	var stale gex.Ptr[int]
	for range 2 {
		c := must(gex.Init(ctx, gex.Config{}))
		s := must(gex.NewSegment[int](c, mk.Host, 1))
		if err := gex.PutVal(c, stale, 1); err == nil || s.Local()[0] != 0 {
			t.Errorf("a put to %v of a closed client gave %v, and left %d at %v", stale, err, s.Local()[0], s.At(0))
		}
		stale = s.At(0)
		ok(c.Close(ctx))
	}
}

// TestJobsSideBySide runs several jobs in one process at once.
func TestJobsSideBySide(t *testing.T) {
	for _, size := range everySize {
		t.Run(fmt.Sprint("n=", size), func(t *testing.T) {
			t.Parallel()
			var total atomic.Int64
			gextest.Run(t, size, func(ctx context.Context, c *gex.Client) error {
				sum := []int64{int64(c.Rank() + 1)}
				err := coll.AllReduce(ctx, c.World(), sum, sum, gex.Sum)
				total.Add(sum[0])
				return err
			}, gextest.WithConfig(gex.Config{RMAOverMessages: size%2 == 0}))
			if got, want := total.Load(), int64(size*size*(size+1)/2); got != want {
				t.Errorf("the ranks' sums add up to %d, want %d", got, want)
			}
		})
	}
}
