//go:build linux && !gex_portable

package gpu_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// manyChunks is more descriptors than one message, or a socket's buffer, can hold.
const manyChunks = 400

func TestSharingManyChunks(t *testing.T) {
	const variable, bytes = "GOGEX_TEST_CHUNKS", (manyChunks-2)*granule + 2
	eachVendorAndHIP(t, "7", func(b *bench) {
		k := b.open(0)
		if given := os.Getenv(variable); given != "" {
			var descriptor uintptr
			var data []byte
			must(fmt.Sscanf(given, "%d %x", &descriptor, &data))
			importChunks(b, k, mk.Handle{Data: data, File: os.NewFile(descriptor, "handle")}, bytes)
			return
		}
		// The first and last chunks are not in the segment, and could not be shared.
		a := b.reserve(k, manyChunks+2).expand(0, 1)
		for i := range uintptr(manyChunks) {
			a.create(1+i, 1, 0, gpu.HandleDescriptor)
		}
		a.create(manyChunks+1, 1, 0, 0)
		a.grant(1, manyChunks+1, 0, gpu.AccessReadWrite)
		buf := must(a.wrap(0, (manyChunks+2)*granule)).Slice(2*granule-1, 2*granule-1+bytes)
		b.check(mk.Copy(buf.Slice(0, 2), mk.Of([]byte{1, 2})))

		before, segment := descriptors(), must(memkind.WrapSegment(buf))
		h := segment.Export()
		inherited := must(unix.Dup(int(h.File.Fd())))
		gputest.Rerun(b.T, fmt.Sprintf("%s=%d %x", variable, inherited, h.Data))
		b.wantBytes(buf.Slice(bytes-2, bytes), 1, 2)

		b.check(segment.Destroy())
		late := mk.Handle{Data: h.Data, File: os.NewFile(uintptr(inherited), "handle")}
		b.wantText(failure(memkind.Import(k, late, bytes)), "asking the owner")
		if b.check(late.File.Close()); b.double && descriptors() > before {
			b.Errorf("%d descriptors are open, and %d were", descriptors(), before)
		}
	})
}

// importChunks copies the first two bytes to the last two, from one import to another that was made at the same time.
func importChunks(b *bench, k *mk.Kind, h mk.Handle, bytes int) {
	before := descriptors()
	b.wantIs(failure(memkind.Import(k, h, bytes+1)), errs.ErrBounds)
	b.wantText(failure(memkind.Import(k, mk.Handle{Data: h.Data[1:], File: h.File}, 1)), "has 24 bytes")
	longer := binary.LittleEndian.AppendUint64(slices.Clone(h.Data[:16]), (manyChunks+1)*granule)
	b.wantText(failure(memkind.Import(k, mk.Handle{Data: longer, File: h.File}, 1)), "unexpected EOF")

	var imports [2]mk.Buf[byte]
	var both sync.WaitGroup
	for i := range imports {
		both.Go(func() { imports[i] = must(memkind.Import(k, h, bytes)) })
	}
	both.Wait()
	b.check(mk.Copy(imports[0].Slice(bytes-2, bytes), imports[1].Slice(0, 2)))
	if b.check(memkind.Unimport(imports[0]), memkind.Unimport(imports[1])); b.double && descriptors() > before {
		b.Errorf("%d descriptors are open, and %d were", descriptors(), before)
	}
}

// A mappedJob is how the ranks' mapped memory is made, and what becomes of transfers to it.
type mappedJob struct {
	handleTypes int32
	quirks      string
	direct      bool
	warning     []string
}

func TestMappedSegmentsInAJob(t *testing.T) {
	const variable, ranks = "GOGEX_TEST_MAPPED_RANK", 3
	for name, job := range map[string]mappedJob{
		"shared":        {handleTypes: gpu.HandleDescriptor, direct: true},
		"not_shareable": {warning: []string{"could not be shared", "staged through the host", "only if it was created with"}},
		"no_path":       {handleTypes: gpu.HandleDescriptor, quirks: "no-peers"},
		"failed_import": {gpu.HandleDescriptor, "refused-imports", false, []string{"could not be mapped", "staged", "out of memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			eachVendor(t, func(b *bench) {
				if os.Getenv(variable) != "" {
					job.rank(b)
					return
				} else if !b.double && job.quirks != "" {
					return
				}
				run := exec.CommandContext(b.Context(), testenv.Build(b, "cmd/gexrun"), "-n", strconv.Itoa(ranks), os.Args[0],
					"-test.v", "-test.timeout=2m", "-test.run=^"+strings.ReplaceAll(b.Name(), "/", "$/^")+"$")
				run.Env = append(os.Environ(), variable+"=1", "GOGEX_DOUBLE_QUIRKS="+job.quirks)
				if out, err := run.CombinedOutput(); err != nil || strings.Count(string(out), "--- PASS: "+b.Name()+" ") != ranks {
					b.Fatalf("the job: %v\n%s", err, out)
				}
			})
		})
	}
}

// rank writes across the chunks of the next rank's segment. It does that for two segments, to see one warning for both.
func (job mappedJob) rank(b *bench) {
	ctx, warnings := b.Context(), warn.Record(b)
	c := must(gex.Init(ctx, gex.Config{}))
	size, device := c.World().Size(), 0
	if b.double {
		device = c.Rank()
	}
	pattern := func(rank int) []byte { return slices.Repeat([]byte{byte(rank), 7, 8}, granule) }
	for range 2 {
		a := b.reserve(b.open(device), 8).expand(job.handleTypes, 1, 2, 1)
		segment := must(gex.WrapSegment(c, must(a.wrap(granule/2, 3*granule))))
		all, before := make([]gex.Ptr[byte], size), c.Stats().DeviceCopies
		b.check(coll.AllGather(ctx, c.World(), all, []gex.Ptr[byte]{segment.At(0)}))
		b.check(gex.Put(c, all[(c.Rank()+1)%size], pattern(c.Rank())), c.World().Barrier(ctx))
		if after := c.Stats().DeviceCopies; (after.N-before.N == 1) != job.direct {
			b.Errorf("the driver's copies went from %+v to %+v", before, after)
		}
		got := make([]byte, 3*granule)
		if b.check(mk.Copy(mk.Of(got), segment.Buf()), segment.Close()); !slices.Equal(got, pattern((c.Rank()+size-1)%size)) {
			b.Error("the segment lacks what was put")
		}
	}
	b.check(c.Close(ctx))
	b.wantWarning(warnings(), job.warning...)
}
