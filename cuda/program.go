package cuda

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// logBytes is the most of the compiler's log that an error has.
const logBytes = 16 << 10

func (d *driver) LoadProgram(ptx []byte) (gpu.Program, error) {
	p := gpu.Program{Image: append(slices.Clip(ptx), 0)}
	p.Parameters = func(name string) ([]mk.Parameter, bool) { return parametersOf(string(ptx), name) }
	log := make([]byte, logBytes)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&log[0])
	options, values := [...]int32{jitErrorLog, jitErrorLogBytes}, [...]uintptr{uintptr(unsafe.Pointer(&log[0])), logBytes}
	err := d.Call(d.loadWithOptions, uintptr(unsafe.Pointer(&p.Module)), uintptr(unsafe.Pointer(&p.Image[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err != nil && log[0] != 0 {
		err = fmt.Errorf("%w\n%s", err, dl.String(log))
	}
	return p, err
}

var (
	ptxIgnored = regexp.MustCompile(`"[^"\n]*"|//[^\n]*|(?s:/\*.*?\*/)`)
	ptxEntry   = regexp.MustCompile(`\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?`)
	// As in ".param .u32 n", ".param .u64 .ptr .global .align 4 data" and ".param .align 8 .b8 pair[16]".
	ptxParameter = regexp.MustCompile(`^\s*\.param\s*(?:\.align\s+\d+\s*)?\.([bsuf])(8|16|32|64|128)\b\s*(\.ptr\b)?[^\[]*(?:\[\s*([1-9]\d{0,5})\s*\])?\s*$`)
)

// parametersOf reads the declaration of an entry point. The driver tells only sizes, and only from CUDA 12.4 on.
func parametersOf(ptx, name string) (parameters []mk.Parameter, known bool) {
	entries := ptxEntry.FindAllStringSubmatch(ptxIgnored.ReplaceAllString(ptx, " "), -1)
	at := slices.IndexFunc(entries, func(entry []string) bool { return entry[1] == name })
	if at < 0 || strings.TrimSpace(entries[at][2]) == "" {
		return nil, at >= 0
	}
	for declaration := range strings.SplitSeq(entries[at][2], ",") {
		p := mk.Parameter{Type: strings.Join(strings.Fields(declaration), " "), Takes: mk.ValueArguments | mk.BufArguments}
		if parts := ptxParameter.FindStringSubmatch(declaration); parts != nil {
			p.Takes, p.Bytes = takes(parts[1], parts[2], parts[3] != "", parts[4])
		}
		parameters = append(parameters, p)
	}
	return parameters, true
}

func takes(letter, bits string, pointer bool, length string) (sorts mk.ArgumentSorts, bytes int) {
	bytes, _ = strconv.Atoi(bits)
	bytes /= 8
	switch n, _ := strconv.Atoi(length); {
	case pointer:
		return mk.BufArguments, bytes
	case n > 0:
		return mk.ValueArguments, n * bytes
	case letter == "b" || bytes == 2: // a half is a struct in Go, and compilers give it any type of its size
		sorts = mk.ValueArguments
	case letter == "f":
		return mk.FloatArguments, bytes
	default:
		sorts = mk.IntegerArguments
	}
	if bytes == 8 { // which is how most compilers declare a pointer
		sorts |= mk.BufArguments
	}
	return sorts, bytes
}
