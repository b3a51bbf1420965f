package simd

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gogex/gogex/internal/testing/testenv"
)

type copyMethod struct {
	name string
	run  converter
}

func copyMethods() []copyMethod {
	methods := []copyMethod{{"repmovsb", repMovsb}}
	if hasAVX2 {
		methods = append(methods, copyMethod{"avx2", copyAVX2}, copyMethod{"stream", func(dst, src unsafe.Pointer, n int) {
			stream(dst, src, n, nil)
		}})
	}
	if hasAVX512 {
		methods = append(methods, copyMethod{"avx512", copyAVX512})
	}
	return methods
}

func upTo(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}

func TestCopyMethods(t *testing.T) {
	for _, m := range copyMethods() {
		t.Run(m.name, func(t *testing.T) { checkCopy(t, m.run, upTo(840), upTo(64)) })
	}
}

func TestLevelFollowsProcessor(t *testing.T) {
	want := "portable"
	if x := &cpu.X86; x.HasAVX2 && x.HasF16C {
		want = "avx2"
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ {
			want = "avx512"
		}
	}
	if Level() != want {
		t.Errorf("Level() = %q, want %q", Level(), want)
	}
}

func TestFamilyMatchesKernel(t *testing.T) {
	testenv.Linux(t)
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	if line := fmt.Sprintf("cpu family\t: %d\n", family()); !strings.Contains(string(info), line) {
		t.Errorf("/proc/cpuinfo lacks %q", line)
	}
}

// BenchmarkCopyMethods also reports the best rate of any MiB or more, which a busy machine disturbs least.
func BenchmarkCopyMethods(b *testing.B) {
	const most = 64 << 20
	dst, src := guarded(b, most), guarded(b, most)
	for i := range src {
		dst[i], src[i] = 1, 2
	}
	for n := 1 << 10; n <= most; n *= 4 {
		for _, m := range append(copyMethods(), copyMethod{"memmove", memmove}, copyMethod{"Copy", Copy}) {
			b.Run(fmt.Sprintf("%dKiB/%s", n>>10, m.name), func(b *testing.B) {
				repeats, best := max(1, 1<<20/n), time.Hour
				b.SetBytes(int64(n * repeats))
				for b.Loop() {
					start := time.Now()
					for range repeats {
						m.run(ptr(dst), ptr(src), n)
					}
					best = min(best, time.Since(start))
				}
				b.ReportMetric(float64(n*repeats)/float64(best), "best-GB/s")
			})
		}
	}
}
