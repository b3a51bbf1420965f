package hip

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

func (d *driver) LoadProgram(source []byte) (p gpu.Program, err error) {
	c, err := d.findCompiler()
	if err != nil {
		return p, err
	}
	image, err := c.build(string(source), []string{"-O3"})
	if err != nil {
		return p, err
	}
	p = gpu.Program{Image: image, Parameters: func(name string) ([]mk.Parameter, bool) { return parametersOf(image, name) }}
	err = d.Call(d.ModuleLoad, uintptr(unsafe.Pointer(&p.Module)), uintptr(unsafe.Pointer(&image[0])))
	return p, err
}

// parametersOf reads a kernel's metadata, as LLVM's AMDGPU guide gives it for code objects from version 3 on. The
// runtime has no call that tells.
func parametersOf(image []byte, name string) (parameters []mk.Parameter, known bool) {
	metadata, _ := (&unpacker{metadataOf(image)}).value().(map[string]any)
	kernels, _ := metadata["amdhsa.kernels"].([]any)
	for _, kernel := range kernels {
		kernel, _ := kernel.(map[string]any)
		if kernel[".name"] != name {
			continue
		}
		arguments, _ := kernel[".args"].([]any)
		for _, argument := range arguments {
			argument, _ := argument.(map[string]any)
			size, _ := argument[".size"].(int)
			switch sort, _ := argument[".value_kind"].(string); {
			case sort == "global_buffer":
				parameters = append(parameters, mk.Parameter{Type: "a pointer", Takes: mk.BufArguments})
			case !strings.HasPrefix(sort, "hidden_"):
				parameters = append(parameters, mk.Parameter{Type: fmt.Sprintf("a value of %d bytes", size), Takes: mk.ValueArguments, Bytes: size})
			}
		}
		return parameters, true
	}
	return nil, false
}

// noteMetadata is NT_AMDGPU_METADATA.
const noteMetadata = 32

// metadataOf returns the contents of that note, or nil.
func metadataOf(image []byte) []byte {
	object, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil
	}
	for _, segment := range object.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, _ := io.ReadAll(segment.Open()) // a note that is cut short is passed over
		var header struct{ NameBytes, Bytes, Type uint32 }
		for {
			n, err := binary.Decode(notes, object.ByteOrder, &header)
			start := n + raw.RoundUp(int(header.NameBytes), 4)
			if err != nil || start+int(header.Bytes) > len(notes) {
				break
			}
			if header.Type == noteMetadata && string(notes[n:][:header.NameBytes]) == "AMDGPU\x00" {
				return notes[start:][:header.Bytes]
			}
			notes = notes[min(start+raw.RoundUp(int(header.Bytes), 4), len(notes)):]
		}
	}
	return nil
}

// An unpacker reads as much of MessagePack as the metadata uses. Anything else leaves it with no data.
type unpacker struct{ data []byte }

func (u *unpacker) take(n int) []byte {
	if n > len(u.data) {
		u.data, n = nil, 0
	}
	taken := u.data[:n]
	u.data = u.data[n:]
	return taken
}

func (u *unpacker) number(bytes int) (n int) {
	for _, b := range u.take(bytes) {
		n = n<<8 | int(b)
	}
	return n
}

// value returns an int, a bool, a string, a slice, a map, or nil.
func (u *unpacker) value() any {
	if len(u.data) == 0 {
		u.data = nil
		return nil
	}
	switch tag := u.number(1); {
	case tag < 0x80:
		return tag
	case tag < 0x90:
		return u.table(tag - 0x80)
	case tag < 0xa0:
		return u.list(tag - 0x90)
	case tag < 0xc0:
		return string(u.take(tag - 0xa0))
	case tag == 0xc2 || tag == 0xc3:
		return tag == 0xc3
	case tag >= 0xcc && tag <= 0xcf:
		return u.number(1 << (tag - 0xcc))
	case tag >= 0xd9 && tag <= 0xdb:
		return string(u.take(u.number(1 << (tag - 0xd9))))
	case tag == 0xdc || tag == 0xdd:
		return u.list(u.number(2 << (tag - 0xdc)))
	case tag == 0xde || tag == 0xdf:
		return u.table(u.number(2 << (tag - 0xde)))
	}
	u.data = nil
	return nil
}

func (u *unpacker) list(n int) (values []any) {
	for range n {
		if values = append(values, u.value()); u.data == nil {
			return nil
		}
	}
	return values
}

func (u *unpacker) table(n int) map[string]any {
	values := map[string]any{}
	for range n {
		key, _ := u.value().(string)
		if values[key] = u.value(); u.data == nil {
			return nil
		}
	}
	return values
}
