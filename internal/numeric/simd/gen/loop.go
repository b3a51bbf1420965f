package main

import (
	"fmt"
	"go/token"
	"go/types"
	"log"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	unroll = 4

	// Below this many bytes an AVX-512 kernel jumps to its AVX2 sibling: waking the 512-bit units
	// stalls some processors for longer than so short a loop takes.
	leastAVX512Bytes = 512

	// From this many bytes the operands outgrow the first cache, and a prefetch so far ahead makes a sum a few percent quicker.
	leastPrefetchedBytes, prefetchBytes = 48 << 10, 1 << 10
)

// A kernel maps each element of its sources to an element of its destination.
type kernel struct {
	name string
	slot string // where it goes in a level's tables, such as "combine[Int8][Sum]"; empty if it is called by name

	dst     string   // the destination parameter
	srcs    []string // the source parameters; one may be dst
	dstSize int      // bytes in an element
	srcSize int
	// laneSize is the bytes that an element takes while it is worked on.
	laneSize int
	// prefetched gives the AVX-512 kernel a second loop, for long operands.
	prefetched bool
	// divisor, if set, gives the kernel a parameter "by" and fills a register of width bytes with it.
	divisor func(width int, by reg.Register) vec
	// body emits the work on one vector of each source, followed by the divisor if any. It may overwrite
	// the sources. width is the size of the register that the lanes need: 16, 32 or 64 bytes.
	body func(width int, in []vec) vec
}

func (k kernel) signature() *gotypes.Signature {
	var params []*types.Var
	add := func(name string, kind types.BasicKind) {
		params = append(params, types.NewParam(token.NoPos, nil, name, types.Typ[kind]))
	}
	add(k.dst, types.UnsafePointer)
	for _, src := range k.srcs {
		if src != k.dst {
			add(src, types.UnsafePointer)
		}
	}
	add("n", types.Int)
	if k.divisor != nil {
		add("by", types.Int)
	}
	return gotypes.NewSignature(nil, types.NewSignatureType(nil, nil, nil, types.NewTuple(params...), nil, false))
}

// A function is a kernel being emitted, with the registers that hold its parameters.
type function struct {
	kernel
	pointers map[string]reg.Register
	n, by    reg.Register
}

// emit writes the kernel for one level.
//
// There is no scalar loop. The first and the last vector are computed before anything is stored, and
// stored after everything else. They overlap the vectors between them, but every result comes from the
// original sources, so an element stored twice gets the same value even when the destination is a source.
// That frees the main loop to start at an aligned address and to stop short of the end. Less than a vector
// is done in the same way with two narrower pieces.
func (k kernel) emit(l level) {
	asm.Function(k.name + l.name)
	asm.Attributes(attr.NOSPLIT)
	asm.Signature(k.signature())
	f := function{kernel: k, pointers: map[string]reg.Register{}}
	f.n = loadParam("n")
	lanes := l.vectorBytes / k.laneSize

	if l == avx512 {
		f.jumpIfAtLeast(leastAVX512Bytes/k.laneSize, "vectors")
		tailCall(k.name + avx2.name)
		asm.Label("vectors")
		f.loadParams()
		f.vectors(lanes)
		return
	}

	f.loadParams()
	// The narrowest comes first, so that one element takes no branch.
	asm.CMPQ(f.n, operand.U8(1))
	asm.JNE(operand.LabelRef("notOne"))
	f.store(1, f.compute(1, f.loadDivisor(1), position{}), position{})
	asm.RET()
	asm.Label("notOne")
	asm.JLT(operand.LabelRef("done"))
	f.jumpIfAtLeast(lanes, "vectors")
	for piece := 2; piece < lanes; piece *= 2 {
		wider := fmt.Sprintf("atLeast%d", 2*piece)
		if 2*piece < lanes {
			f.jumpIfAtLeast(2*piece, wider)
		}
		f.ends(piece, f.loadDivisor(piece))()
		asm.RET()
		if 2*piece < lanes {
			asm.Label(wider)
		}
	}
	asm.Label("vectors")
	f.vectors(lanes)
	asm.Label("done")
	asm.RET()
}

// loadParam loads an 8-byte parameter. avo's own Load does not know unsafe.Pointer.
func loadParam(name string) reg.Register {
	param, err := asm.Param(name).Resolve()
	if err != nil {
		log.Fatalf("parameter %s: %v", name, err)
	}
	r := asm.GP64()
	asm.MOVQ(param.Addr, r)
	return r
}

func (f *function) loadParams() {
	for _, name := range append([]string{f.dst}, f.srcs...) {
		if f.pointers[name] == nil {
			f.pointers[name] = loadParam(name)
		}
	}
	if f.divisor != nil {
		f.by = loadParam("by")
	}
}

func (f *function) jumpIfAtLeast(n int, label string) {
	asm.CMPQ(f.n, operand.U32(n))
	asm.JGE(operand.LabelRef(label))
}

// tailCall jumps to a function with the same parameters. avo's own JMP takes only labels.
func tailCall(name string) {
	asm.Instruction(&ir.Instruction{
		Opcode:     "JMP",
		Operands:   []operand.Op{operand.NewDataAddr(operand.Symbol{Name: "·" + name}, 0)},
		IsTerminal: true,
	})
}

// vectors handles n >= lanes, and returns.
func (f *function) vectors(lanes int) {
	divisor := f.loadDivisor(lanes)
	storeEnds := f.ends(lanes, divisor)

	// Start at the first aligned store after the destination's first element.
	i := asm.GP64()
	asm.MOVQ(f.pointers[f.dst], i)
	asm.ORQ(operand.I8(-lanes*f.dstSize), i)
	asm.NEGQ(i)
	if shift := log2(f.dstSize); shift > 0 {
		asm.SHRQ(operand.U8(shift), i)
	}
	if f.prefetched && f.width(lanes) == avx512.vectorBytes {
		asm.CMPQ(f.n, operand.U32(leastPrefetchedBytes/f.srcSize))
		asm.JLT(operand.LabelRef("prefetchedDone"))
		f.loop("prefetched", i, lanes, unroll, divisor, true)
	}
	f.loop("unrolled", i, lanes, unroll, divisor, false)
	f.loop("single", i, lanes, 1, divisor, false)

	storeEnds()
	asm.VZEROUPPER()
	asm.RET()
}

// loop advances i by count vectors at a time, while that stays within n.
func (f *function) loop(label string, i reg.Register, lanes, count int, divisor []vec, prefetch bool) {
	last := asm.GP64()
	asm.LEAQ(operand.Mem{Base: f.n, Disp: -count * lanes}, last)
	asm.CMPQ(i, last)
	asm.JGT(operand.LabelRef(label + "Done"))
	asm.Label(label)
	results := make([]vec, count)
	for v := range results {
		for _, src := range f.srcs {
			if prefetch { // which cannot fault, even past the end
				asm.PREFETCHT0(position{i, v*lanes + prefetchBytes/f.srcSize}.in(f.pointers[src], f.srcSize))
			}
		}
		results[v] = f.compute(lanes, divisor, position{i, v * lanes})
	}
	for v, result := range results {
		f.store(lanes, result, position{i, v * lanes})
	}
	asm.ADDQ(operand.U32(count*lanes), i)
	asm.CMPQ(i, last)
	asm.JLE(operand.LabelRef(label))
	asm.Label(label + "Done")
}

// ends computes the first and the last lanes elements, and returns a function that stores them.
func (f *function) ends(lanes int, divisor []vec) (store func()) {
	first, last := position{}, position{f.n, -lanes}
	head, tail := f.compute(lanes, divisor, first), f.compute(lanes, divisor, last)
	return func() {
		f.store(lanes, head, first)
		f.store(lanes, tail, last)
	}
}

func (f *function) width(lanes int) int { return max(16, lanes*f.laneSize) }

// loadDivisor returns the operands that follow the sources: the divisor, or none.
func (f *function) loadDivisor(lanes int) []vec {
	if f.divisor == nil {
		return nil
	}
	return []vec{f.divisor(f.width(lanes), f.by)}
}

func (f *function) compute(lanes int, divisor []vec, at position) vec {
	var in []vec
	for _, src := range f.srcs {
		in = append(in, load(lanes*f.srcSize, at.in(f.pointers[src], f.srcSize)))
	}
	return f.body(f.width(lanes), append(in, divisor...))
}

func (f *function) store(lanes int, v vec, at position) {
	store(lanes*f.dstSize, v, at.in(f.pointers[f.dst], f.dstSize))
}

// A position is an element's index: a register, which may be nil, plus a constant.
type position struct {
	index  reg.Register
	offset int
}

func (p position) in(array reg.Register, elemSize int) operand.Mem {
	m := operand.Mem{Base: array, Disp: p.offset * elemSize}
	if p.index != nil {
		m = m.Idx(p.index, uint8(elemSize))
	}
	return m
}
