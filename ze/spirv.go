package ze

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// From the specification of SPIR-V.
const (
	spirvMagic       = 0x07230203
	spirvHeaderBytes = 20

	opEntryPoint   = 15
	opTypeInt      = 21
	opTypeFloat    = 22
	opTypeVector   = 23
	opTypePointer  = 32
	opTypeFunction = 33
	opFunction     = 54

	storageWorkgroup = 4
	storageFunction  = 7 // of a struct that is passed by value
)

// An instruction is an opcode's operands.
type instruction struct {
	op       int
	operands []byte
}

// at returns 0, which is no id, for an operand that is missing.
func (in instruction) at(i int) uint32 {
	if 4*i+4 > len(in.operands) {
		return 0
	}
	return binary.LittleEndian.Uint32(in.operands[4*i:])
}

// parametersOf reads an entry point's type, as Level Zero tells only how many parameters there are.
func parametersOf(code []byte, name string) (parameters []mk.Parameter, err error) {
	if len(code) < spirvHeaderBytes || len(code)%4 != 0 || binary.LittleEndian.Uint32(code) != spirvMagic {
		return nil, errors.New("the code is not a little-endian SPIR-V module")
	}
	var entry uint32
	defined := map[uint32]instruction{} // types and functions
	for rest := code[spirvHeaderBytes:]; len(rest) > 0; {
		bytes := 4 * int(binary.LittleEndian.Uint16(rest[2:]))
		if bytes == 0 || bytes > len(rest) {
			return nil, fmt.Errorf("the SPIR-V module is damaged at byte %d", len(code)-len(rest))
		}
		in := instruction{int(binary.LittleEndian.Uint16(rest)), rest[4:bytes]}
		switch rest = rest[bytes:]; {
		case in.op == opEntryPoint && len(in.operands) > 8 && dl.String(in.operands[8:]) == name:
			entry = in.at(1)
		case in.op == opFunction:
			defined[in.at(1)] = in
		case in.op >= opTypeInt && in.op <= opTypeFunction:
			defined[in.at(0)] = in
		}
	}
	signature := defined[defined[entry].at(3)]
	if entry == 0 || signature.op != opTypeFunction {
		return nil, errors.New("the code has no such kernel")
	}
	for i := range len(signature.operands)/4 - 2 {
		t := defined[signature.at(2+i)]
		p := describeValue(t, defined)
		switch {
		case t.op != opTypePointer || t.at(1) == storageFunction:
		case t.at(1) == storageWorkgroup:
			return nil, fmt.Errorf("parameter %d points to local memory: declare that within the kernel", i)
		default:
			element := describeValue(defined[t.at(2)], defined)
			p = mk.Parameter{Type: "a pointer to " + element.Type, Takes: mk.BufArguments, Element: element.Element}
		}
		parameters = append(parameters, p)
	}
	return parameters, nil
}

// elements leaves out the types that also stand for void and for halves.
var elements = map[[2]int]mk.NumberType{
	{opTypeInt, 32}: mk.TypeInt32, {opTypeInt, 64}: mk.TypeInt64, {opTypeFloat, 32}: mk.TypeFloat32, {opTypeFloat, 64}: mk.TypeFloat64,
}

func describeValue(t instruction, defined map[uint32]instruction) mk.Parameter {
	bits := int(t.at(1))
	p := mk.Parameter{Bytes: bits / 8, Takes: mk.ValueArguments, Element: elements[[2]int{t.op, bits}]}
	switch t.op {
	case opTypeInt:
		if p.Type = fmt.Sprintf("an integer of %d bits", bits); bits != 16 {
			p.Takes = mk.IntegerArguments
		}
	case opTypeFloat:
		if p.Type = fmt.Sprintf("a float of %d bits", bits); bits != 16 {
			p.Takes = mk.FloatArguments
		}
	case opTypeVector:
		p.Bytes = int((t.at(2)+1)&^1*defined[t.at(1)].at(1)) / 8 // three components take the room of four
		p.Type = fmt.Sprintf("a vector of %d bytes", p.Bytes)
	default:
		p.Type, p.Bytes = "a struct", 0
	}
	return p
}
