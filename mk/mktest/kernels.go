package mktest

//go:generate bash probe/generate.sh

import (
	"bytes"
	"embed"
	"encoding/binary"
	"errors"
	"math"
	"strings"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/mk"
)

//go:embed probe/probe.*
var probeFiles embed.FS

// probeSource returns the kernel that probe/probe.cl describes.
func (c *check) probeSource() mk.KernelSource {
	read := func(extension string) []byte {
		code, err := probeFiles.ReadFile("probe/probe." + extension)
		c.must(err)
		return code
	}
	return mk.KernelSource{
		Name: "probe", PTX: string(read("ptx")), HIP: string(read("hip")), OpenCL: string(read("cl")), SPIRV: read("spv"),
		Go: func(g mk.Grid, dst []uint32, factor uint32, src []uint32, n uint64) {
			for i := range min(n, threadsOf(g)) {
				dst[i] = src[i]*factor + uint32(i)
			}
		},
	}
}

func threadsOf(g mk.Grid) uint64 {
	n := 1
	for i := range g.Blocks {
		n *= g.Blocks[i] * g.Threads[i]
	}
	return uint64(n)
}

// probe loads that kernel, or returns nil if the class takes none.
func (c *check) probe(k *mk.Kind) *mk.Kernel {
	c.Helper()
	kernel, err := k.LoadKernel(c.probeSource())
	if c.class.KernelLaunch == nil {
		c.refused("LoadKernel with no hook", err, errors.ErrUnsupported)
		return nil
	}
	c.must(err)
	c.finally(kernel.Close)
	return kernel
}

func (c *check) words(b buffer) mk.Buf[uint32] {
	c.Helper()
	words, err := mk.Cast[uint32](b)
	c.must(err)
	return words
}

// probed does the kernel's work on n words.
func probed(dst []byte, factor uint32, src []byte, n int) {
	for i := range n {
		binary.NativeEndian.PutUint32(dst[4*i:], binary.NativeEndian.Uint32(src[4*i:])*factor+uint32(i))
	}
}

func (c *check) kernels() {
	kernel := c.probe(c.kind)
	if kernel == nil {
		return
	}
	const n, margin = 500, 12 // in words
	s := c.stream(c.kind)
	dst, src := c.device(c.kind, 4*(n+margin)), c.device(c.kind, 4*(n+margin))
	for _, l := range []struct {
		grid     mk.Grid
		to, from int
	}{
		{mk.Cover(n, 64), 0, 0},
		{mk.Cover(n, 64), 3, 11},
		{mk.Cover(0, 64), 0, 0},
		{mk.Grid{Blocks: [3]int{2, 3, 5}, Threads: [3]int{4, 2, 1}}, 1, 0},
		{mk.Grid{Blocks: [3]int{3, 1, 2}, Threads: [3]int{1, 5, 3}}, 0, 1},
	} {
		c.fill(src)
		want, input, got := bytes.Clone(c.fill(dst)), c.data(src.Len()), mk.Of(make([]byte, dst.Len()))
		probed(want[4*l.to:], 7, input[4*l.from:], min(n, int(threadsOf(l.grid))))
		c.copyOn(s, src, mk.Of(input))
		c.must(kernel.Launch(s, l.grid, c.words(dst).Slice(l.to, l.to+n), uint32(7), c.words(src).Slice(l.from, l.from+n), uint64(n)))
		c.copyOn(s, got, dst)
		c.sync(s)
		c.expect(got, want, "a kernel between two copies, with %v blocks of %v and offsets of %d and %d words",
			l.grid.Blocks, l.grid.Threads, l.to, l.from)
	}

	// Each launch keeps its own arguments, and Close waits for them all.
	want, other := bytes.Clone(c.fill(dst)), c.stream(c.kind)
	for factor := range uint32(8) {
		at := int(factor%2) * n / 2
		half := c.words(dst).Slice(at, at+n/2)
		probed(want[4*at:], factor+2, want[4*at:], n/2)
		c.must(kernel.Launch([]*mk.Stream{s, other}[factor%2], mk.Cover(n/2, 64), half, factor+2, half, uint64(n/2)))
	}
	c.must(kernel.Close())
	c.expect(dst, want, "launches on two streams, after the kernel's Close")
	c.refused("a launch of a closed kernel", kernel.Launch(s, mk.Cover(1, 1), c.words(dst), uint32(1), c.words(src), uint64(1)), errs.ErrClosed)
}

// badKernels also shows that the stream still works afterwards.
func (c *check) badKernels() {
	kernel := c.probe(c.kind)
	if kernel == nil {
		return
	}
	c.badSources()
	s, memory := c.stream(c.kind), c.device(c.kind, 64)
	b, one, want := c.words(memory), mk.Cover(1, 1), bytes.Clone(c.fill(memory))
	bad := map[string][]any{
		"a slice":            {[]uint32{1}, uint32(1), b, uint64(1)},
		"a nil":              {nil, uint32(1), b, uint64(1)},
		"a long int":         {b, 1, b, uint64(1)},
		"a short int":        {b, uint32(1), b, uint32(1)},
		"a Buf for a value":  {b, b, b, uint64(1)},
		"a value for a Buf":  {uint32(1), uint32(1), b, uint64(1)},
		"too few arguments":  {b, uint32(1), b},
		"too many arguments": {b, uint32(1), b, uint64(1), uint64(1)},
	}
	if c.ledger.describesKernels() {
		for what, args := range bad {
			c.refused("a launch with "+what, kernel.Launch(s, one, args...), nil)
		}
	}
	if c.kind != mk.Host {
		c.refused("a launch with another kind's Buf", kernel.Launch(s, one, b, uint32(1), c.words(c.device(c.twin, 4)), uint64(1)), nil)
		c.refused("a launch on another kind's stream", kernel.Launch(c.stream(c.twin), one, b, uint32(1), b, uint64(1)), nil)
	}
	for _, g := range []mk.Grid{{}, mk.Cover(-1, 1), mk.Cover(1, 0), mk.Cover(1, 1025), mk.Cover(math.MaxInt, 64)} {
		c.refused("a launch with a bad grid", kernel.Launch(s, g, b, uint32(1), b, uint64(1)), nil)
	}
	probed(want, 3, want, 16)
	c.must(kernel.Launch(s, mk.Cover(16, 64), b, uint32(3), b, uint64(16)))
	c.sync(s)
	c.expect(memory, want, "a launch after those that were refused")

	if c.kind != mk.Host { // the ledger will tell whether this kind has unloaded its kernel
		k, err := mk.Open(c.spec)
		c.must(err)
		c.probe(k)
		c.must(k.Close())
	}
}

func (c *check) badSources() {
	load := func(source mk.KernelSource) error {
		kernel, err := c.kind.LoadKernel(source)
		c.must(kernel.Close())
		return err
	}
	c.refused("loading a kernel with no form", load(mk.KernelSource{Name: "probe"}), errors.ErrUnsupported)
	if c.class.KernelForm == mk.FormGo {
		return
	}
	misnamed := c.probeSource()
	misnamed.Name = "absent"
	c.refused("loading a kernel that the source lacks", load(misnamed), nil)
	const nonsense = "#error misspelt\n"
	err := load(mk.KernelSource{Name: "probe", PTX: nonsense, HIP: nonsense, OpenCL: nonsense, SPIRV: []byte(nonsense)})
	c.refused("loading nonsense", err, nil)
	if form := c.class.KernelForm; err != nil && (form == mk.FormHIP || form == mk.FormOpenCL) && !strings.Contains(err.Error(), "misspelt") {
		c.Errorf("a failure to compile lacks the log: %v", err)
	}
}
