package gpu

import (
	"encoding/binary"
	"errors"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

func fill(a mk.FillArgs) error {
	d := device(a.Device)
	set := d.api.SetBytes
	switch len(a.Pattern) {
	case 1:
	case 2:
		set = d.api.Set16
	case 4:
		set = d.api.Set32
	default:
		return errors.ErrUnsupported
	}
	var value [4]byte
	copy(value[:], a.Pattern)
	return d.enqueue(set, vendorlib.Address(a.Dst), uintptr(binary.LittleEndian.Uint32(value[:])),
		uintptr(a.Dst.Bytes/len(a.Pattern)), streamOf(a.Stream).handle)
}
