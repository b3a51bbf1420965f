package stall

import (
	"fmt"
	"go/token"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gogex/gogex/internal/diag/survey"
)

// These bound the text of a process's goroutines: for a report, which needs the main one, and for Goroutines.
const maxDump, maxFullDump = 1 << 20, 64 << 20

type frame struct {
	function, file string
	line           int
	pkg            string // the path of the function's package, with a slash
}

// module is gogex's path with a slash, which a fork may have changed.
var module = strings.TrimSuffix(reflect.TypeFor[frame]().PkgPath(), "internal/diag/stall")

// modules lists those that the program is built of. One with no dot in its path would pass for Go's own library.
var modules = sync.OnceValue(func() (paths []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			paths = append(paths, m.Path+"/")
		}
	}
	return paths
})

func newFrame(function, file string, line int) frame {
	dir, name := path.Split(function)
	name, _, _ = strings.Cut(name, ".")
	return frame{function, file, line, dir + name + "/"}
}

func (f frame) under(prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(f.pkg, prefix) })
}

// within is under for folders of gogex's. It joins no strings, since a rank that waits asks it of every frame, again and again.
func (f frame) within(folders ...string) bool {
	folder, ours := strings.CutPrefix(f.pkg, module)
	return ours && frame{pkg: folder}.under(folders...)
}

// inProgram reports whether a frame is neither gogex's, nor Go's, nor of what gogex makes system calls through.
func (f frame) inProgram() bool {
	top, _, _ := strings.Cut(f.pkg, "/")
	switch {
	case top == "main" || strings.HasSuffix(f.file, "_test.go") || f.within("bench/", "cmd/", "examples/", "tests/"):
		return true
	case f.under(module, "golang.org/x/sys/", "github.com/ebitengine/purego/"):
		return false
	}
	return strings.Contains(top, ".") || f.under(modules()...)
}

var decorations = strings.NewReplacer("(*", "", ")", "", "[...]", "")

func (f frame) name() string { return decorations.Replace(path.Base(f.function)) }

// public reports whether a frame is a call of gogex's that does not itself run the program.
func (f frame) public() bool {
	if !f.under(module) || f.within("internal/", "conduit/", "gex/gextest/") {
		return false
	}
	name := f.name()
	_, within, _ := strings.Cut(name, ".") // which may start with a type
	return token.IsExported(within) && token.IsExported(name[strings.LastIndexByte(name, '.')+1:]) && name != "gex.Main" && name != "gex.InitAll"
}

// placeOf finds, in frames that run from the innermost outwards, the program's latest line and what it called.
func placeOf(frames []frame) (p survey.Place) {
	if i := slices.IndexFunc(frames, frame.inProgram); i >= 0 {
		p.Site, frames = fmt.Sprintf("%s:%d", path.Base(frames[i].file), frames[i].line), frames[:i]
		if i > 0 {
			p.Call = frames[i-1].name()
		}
	}
	for _, f := range frames {
		if f.public() {
			p.Call = f.name()
		}
	}
	return p
}

func framesOf(stack []uintptr) (frames []frame) {
	for callers, more := runtime.CallersFrames(stack), len(stack) > 0; more; {
		var f runtime.Frame
		f, more = callers.Next()
		frames = append(frames, newFrame(f.Function, f.File, f.Line))
	}
	return frames
}

// dump returns the stacks of all goroutines but the caller's. It stops the world for a moment.
func dump(limit int) (others string, whole bool) {
	for size := min(16<<10+runtime.NumGoroutine()<<10, limit); ; size = min(4*size, limit) {
		text := make([]byte, size)
		if n := runtime.Stack(text, true); n < size || size == limit {
			_, others, _ = strings.Cut(string(text[:n]), "\n\n")
			return others, n < size
		}
	}
}

// parseFrames reads one goroutine of a dump: a heading, then a line for each function and an indented one for its file.
func parseFrames(goroutine string) (frames []frame) {
	var function string
	for line := range strings.SplitSeq(goroutine, "\n") {
		position, indented := strings.CutPrefix(line, "\t")
		if !indented {
			if strings.HasPrefix(line, "created by ") {
				break
			}
			function = line[:max(strings.LastIndexByte(line, '('), 0)]
		} else if colon := strings.LastIndexByte(position, ':'); colon > 0 {
			digits, _, _ := strings.Cut(position[colon+1:], " ")
			number, _ := strconv.Atoi(digits)
			frames = append(frames, newFrame(function, position[:colon], number))
		}
	}
	return frames
}

// placesIn returns where goroutines run handlers or wait for streams, and where the main one is if that is wanted. A stream
// belongs to no engine and its waits may block in a driver, so they are found here and not listed.
func placesIn(dump string, main bool) (places []survey.Place) {
	for goroutine := range strings.SplitSeq(dump, "\n\n") {
		isMain := main && strings.HasPrefix(goroutine, "goroutine 1 ")
		if !isMain && !strings.Contains(goroutine, module+"mk.(*Event).wait(") && !strings.Contains(goroutine, runsHandler+"(") {
			continue
		}
		if p := placeOf(parseFrames(goroutine)); p.Site != "" && !slices.Contains(places, p) {
			places = append(places, p)
		}
	}
	return places
}

// Caller returns the file and line of the program's call that this goroutine is in, or "" if it is the runtime's own.
func Caller() string {
	stack := make([]uintptr, 32)
	return placeOf(framesOf(stack[:runtime.Callers(2, stack)])).Site
}
