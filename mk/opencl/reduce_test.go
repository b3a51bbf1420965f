//go:build linux && !gex_portable

package opencl

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// compareWithHost reduces random bits, in slices that end where their buffers do.
func compareWithHost[T mk.Number](t *testing.T, s *mk.Stream, lastOp mk.Op, isNaN func(T) bool) {
	const elements = 37
	host := must(mk.Host.NewStream())
	defer func() { check(t, host.Close()) }()
	random := rand.NewChaCha8([32]byte{})
	var onHost, onDevice []mk.Buf[T]
	for i := range mk.MaxSources + 1 {
		// Up to three sources are aligned like the destination, so that vectors are used.
		i := max(i%mk.MaxSources, 3)
		values := make([]T, i+elements)
		_, _ = random.Read(bytesOf(values))
		onHost = append(onHost, mk.Of(values[i:]))
		onDevice = append(onDevice, upload(s.Kind(), values...).Slice(i, i+elements))
	}
	for op := mk.Sum; op <= lastOp; op++ {
		for _, sources := range []int{1, 3, mk.MaxSources} {
			check(t, mk.ReduceAsync(host, onHost[mk.MaxSources], op, onHost[:sources]...))
			check(t, mk.ReduceAsync(s, onDevice[mk.MaxSources], op, onDevice[:sources]...))
			check(t, errors.Join(host.Sync(t.Context()), s.Sync(t.Context())))
			got, want := download(onDevice[mk.MaxSources]), onHost[mk.MaxSources].Local()
			for i := range got {
				if !slices.Equal(bytesOf(got[i:i+1]), bytesOf(want[i:i+1])) && (!isNaN(got[i]) || !isNaN(want[i])) {
					t.Fatalf("%v of %d %T, element %d: got %v, want %v", op, sources, got[i], i, got[i], want[i])
				}
			}
		}
	}
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*int(unsafe.Sizeof(s[0])))
}

func isNaN[T comparable](x T) bool { return !slices.Contains([]T{x}, x) }

func compareFloats(t *testing.T, s *mk.Stream) {
	compareWithHost(t, s, mk.Avg, isNaN[float32])
	compareWithHost(t, s, mk.Avg, isNaN[float64])
	compareWithHost(t, s, mk.Avg, func(x mk.Float16) bool { return isNaN(x.Float32()) })
	compareWithHost(t, s, mk.Avg, func(x mk.BFloat16) bool { return isNaN(x.Float32()) })
}

const (
	launchesOfFloat   = 3 * int(mk.Avg)
	launchesOfInteger = 3 * int(mk.Xor)
)

func compareAllTypes(t *testing.T) {
	spy := newSpy(t)
	s := must(open(t, spec).NewStream())
	check(t, streamOf(must(mk.StreamOf(s, className))).program.failure)
	compareFloats(t, s)
	compareWithHost(t, s, mk.Xor, isNaN[int8])
	compareWithHost(t, s, mk.Xor, isNaN[int16])
	compareWithHost(t, s, mk.Xor, isNaN[int32])
	compareWithHost(t, s, mk.Xor, isNaN[int64])
	compareWithHost(t, s, mk.Xor, isNaN[uint8])
	compareWithHost(t, s, mk.Xor, isNaN[uint16])
	compareWithHost(t, s, mk.Xor, isNaN[uint32])
	compareWithHost(t, s, mk.Xor, isNaN[uint64])
	if got, want := spy.count("clEnqueueNDRangeKernel"), 4*launchesOfFloat+8*launchesOfInteger; got != want {
		t.Errorf("%d kernels ran, want %d", got, want)
	}
}

// underOclgrind runs the test in a child on that simulator, and returns what it reports.
func underOclgrind(t *testing.T) string {
	const onlyOclgrind = "OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so"
	needFile(t, onlyOclgrind, "oclgrind")
	log := filepath.Join(t.TempDir(), "log")
	output := inChild(t, onlyOclgrind, "OCLGRIND_LOG="+log, "OCLGRIND_CHECK_API=1", "OCLGRIND_DATA_RACES=1")
	if strings.Contains(output, "Oclgrind - ") {
		t.Errorf("a call broke the interface's rules:\n%s", output)
	}
	return string(must(os.ReadFile(log)))
}

func TestOclgrindReportsNothing(t *testing.T) {
	if isChild() {
		compareAllTypes(t)
		compareGuardedCopies(t, must(open(t, spec).NewStream()), 70)
	} else if report := underOclgrind(t); report != "" {
		t.Error(report)
	}
}

func TestOclgrindCatchesAWriteOutOfBounds(t *testing.T) {
	if !isChild() {
		if report := underOclgrind(t); !strings.Contains(report, "Invalid write of size 4") {
			t.Errorf("the report is %q", report)
		}
		return
	}
	k := open(t, spec)
	s := must(k.NewStream())
	dst, src := must(mk.SpanOf(upload[int32](k, 0), className)), must(mk.SpanOf(upload[int32](k, 1, 2), className))
	dst.Bytes = src.Bytes
	check(t, reduce(mk.ReduceArgs{
		Stream: must(mk.StreamOf(s, className)), Dst: dst, Sources: []mk.Span{src}, Type: mk.TypeInt32, Op: mk.Sum,
	}))
	check(t, s.Sync(t.Context()))
}

func TestHostReducesWhatTheDeviceCannot(t *testing.T) {
	for name, c := range map[string]struct {
		config, lacks uintptr
		refused       string
		typesLeft     int
	}{
		"denormals": {config: clDeviceSingleFPConfig, lacks: clFPDenorm, typesLeft: 1},
		"float64":   {config: clDeviceDoubleFPConfig, lacks: ^uintptr(0), typesLeft: 3},
		"compiler":  {refused: "clBuildProgram"},
	} {
		t.Run(name, func(t *testing.T) {
			spy := newSpy(t)
			spy.alter = func(name string, _ int, args []uintptr, call func() uintptr) uintptr {
				if name == c.refused {
					return refuse(name, args, -3)
				}
				status := call()
				if name == "clGetDeviceInfo" && args[1] == c.config {
					*(*uintptr)(raw.Pointer(args[3])) &^= c.lacks
				}
				return status
			}
			compareFloats(t, must(open(t, spec).NewStream()))
			if got, want := spy.count("clEnqueueNDRangeKernel"), c.typesLeft*launchesOfFloat; got != want {
				t.Errorf("%d kernels ran, want %d", got, want)
			}
		})
	}
}

func TestReductionLargerThanTheGrid(t *testing.T) {
	k := open(t, spec)
	values := make([]uint8, 3*itemVectors*groupItems*kernels.VectorBytes+1001)
	_, _ = rand.NewChaCha8([32]byte{}).Read(values)
	s, b := must(k.NewStream()), upload(k, values...)
	check(t, mk.ReduceAsync(s, b, mk.Sum, b, b))
	check(t, s.Sync(t.Context()))
	for i, got := range download(b) {
		if got != 2*values[i] {
			t.Fatalf("element %d is %d, want twice %d", i, got, values[i])
		}
	}
}

func TestOnlyAFailedBuildIsWarnedOf(t *testing.T) {
	const buildFailure = -11
	warnings, spy := warn.Record(t), newSpy(t)
	for want, status := range []int32{clCompilerNotAvailable, buildFailure} {
		spy.alter = func(name string, _ int, args []uintptr, call func() uintptr) uintptr {
			if name == "clBuildProgram" {
				return refuse(name, args, status)
			}
			return call()
		}
		k := open(t, spec)
		must(k.NewStream())
		must(k.NewStream())
		if got := warnings(); len(got) != want || want > 0 && !strings.Contains(got[0], "CL_BUILD_PROGRAM_FAILURE") {
			t.Errorf("status %d gave the warnings %q", status, got)
		}
	}
}
