package fused

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func TestTheGPUsKernelHasTheSameLayout(t *testing.T) {
	values := map[string]uintptr{
		"max_members": MaxMembers, "max_channels": MaxChannels, "pair_channels": pairChannels, "piece_bytes": PieceBytes,
		"header_bytes": HeaderBytes, "box_bytes": boxBytes, "fifos_at": fifosAt, "fifo_bytes": fifoBytes,
		"fifo_stride": fifoStride, "record_align": recordAlign, "notice_bytes": noticeBytes, "part_room": partRoom,
		"max_halves": MaxHalves, "inline_halves": InlineHalves, "sizeof(Errand)": reflect.TypeFor[Errand]().Size(),
		"Counts":   uintptr(Counts),
		"Mismatch": uintptr(Mismatch), "Earlier": uintptr(Earlier), "Overlap": uintptr(Overlap),
		"sizeof(Call) - offsetof(Call, signature)": reflect.TypeFor[Scalars]().Size(),
	}
	for name, shape := range map[string]Shape{
		"Gate": Gate, "Barrier": Barrier, "OneShot": OneShot, "TwoShot": TwoShot, "ReduceScatter": ReduceScatter,
		"AllGather": AllGather, "AllToAll": AllToAll, "Broadcast": Broadcast, "Spread": Spread, "Send": Send, "Recv": Recv,
		"AllToAllV": AllToAllV, "Scatter": Scatter, "AllGatherV": AllGatherV,
	} {
		values[name] = uintptr(shape)
	}
	for number := mk.TypeInt8; number.Size() != 0; number++ {
		values["gogex_"+number.String()] = uintptr(number)
	}
	for op := mk.Sum; op <= mk.Xor; op++ {
		values["gogex_"+op.String()] = uintptr(op)
	}
	addFields := func(format string, of reflect.Type) {
		for i := range of.NumField() {
			if f := of.Field(i); f.Name != "_" {
				values[fmt.Sprintf(format, strings.ToLower(f.Name))] = f.Offset
			}
		}
	}
	addFields("offsetof(Call, %s) - offsetof(Call, signature)", reflect.TypeFor[Scalars]())
	for name, of := range map[string]reflect.Type{
		"Header": reflect.TypeFor[header](), "OrderState": reflect.TypeFor[orderState](), "Flag": reflect.TypeFor[flag](),
		"ChannelState": reflect.TypeFor[channelState](), "Control": reflect.TypeFor[Control](), "Notice": reflect.TypeFor[notice](),
	} {
		values["sizeof("+name+")"] = of.Size()
		addFields("offsetof("+name+", %s)", of)
	}

	var source strings.Builder
	source.WriteString("#define GOGEX_HOST\n#include <stddef.h>\n#include \"../kernels/kernels.h\"\nusing namespace gogex_fuse;\n")
	for expression, value := range values {
		fmt.Fprintf(&source, "static_assert(%s == %d);\n", expression, value)
	}
	compiler := exec.CommandContext(t.Context(), testenv.Tool(t, "g++", "g++"), "-fsyntax-only", "-x", "c++", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
