package hip

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"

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
	for _, kernel := range kernelsIn(metadataOf(image)) {
		if kernel.Name != name {
			continue
		}
		for _, a := range kernel.Arguments {
			switch {
			case a.Sort == "global_buffer":
				parameters = append(parameters, mk.Parameter{Type: "a pointer", Takes: mk.BufArguments})
			case !strings.HasPrefix(a.Sort, "hidden_"):
				parameters = append(parameters, mk.Parameter{Type: fmt.Sprintf("a value of %d bytes", a.Size), Takes: mk.ValueArguments, Bytes: a.Size})
			}
		}
		return parameters, true
	}
	return nil, false
}

type kernelMetadata struct {
	Name      string `msgpack:".name"`
	Arguments []struct {
		Size int    `msgpack:".size"`
		Sort string `msgpack:".value_kind"`
	} `msgpack:".args"`
}

// kernelsIn returns nil if the metadata cannot be read.
func kernelsIn(metadata []byte) []kernelMetadata {
	var all struct {
		Kernels []kernelMetadata `msgpack:"amdhsa.kernels"`
	}
	if msgpack.Unmarshal(metadata, &all) != nil {
		return nil
	}
	return all.Kernels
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
