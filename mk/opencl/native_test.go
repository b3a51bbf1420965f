//go:build linux && !gex_portable

package opencl

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// own makes an object as a program would, until the test ends.
func own(t *testing.T, create, release *function, args ...uintptr) uintptr {
	handle := must(create.create(args...))
	t.Cleanup(func() { check(t, release.call(handle)) })
	return handle
}

func ownContext(t *testing.T) (context, id uintptr) {
	d := must(devices())[0]
	context = must(contextKey{device: d}.open())
	t.Cleanup(func() { check(t, cl.releaseContext.call(context)) })
	return context, d.id
}

func TestWrappedObjectsWorkAndStayTheProgramsOwn(t *testing.T) {
	newSpy(t)
	context, id := ownContext(t)
	q := own(t, &cl.createCommandQueue, &cl.releaseCommandQueue, context, id, 0)
	buffer := own(t, &cl.createBuffer, &cl.releaseMemObject, context, clMemReadWrite, 16, 0)
	k := must(WrapContext(context, id))
	s, b := must(WrapStream(k, q)), must(WrapBuffer[int32](k, buffer, 4))
	gotBuffer, offset, err := Buffer(b.Slice(3, 4))
	check(t, err)
	if must(Context(k)) != context || must(Device(k)) != id || must(Stream(s)) != q ||
		gotBuffer != buffer || offset != 12 {
		t.Error("the handles that come out are not those that went in")
	}
	check(t, mk.Copy(b, upload[int32](open(t, spec), 1, 2, 3, 4))) // from another context
	check(t, must(memkind.WrapSegment(b)).Destroy())
	check(t, mk.ReduceAsync(s, b.Slice(0, 2), mk.Prod, b.Slice(0, 2), b.Slice(2, 4)))
	check(t, k.Close())

	var got [4]int32
	check(t, cl.enqueueReadBuffer.call(q, buffer, clTrue, 0, 16, uintptr(unsafe.Pointer(&got)), 0, 0, 0))
	if got != [...]int32{3, 8, 3, 4} {
		t.Errorf("got %v", got)
	}
}

// The host does the copy between two host buffers, and the program's own command must wait for it all the same.
func TestNativeCommandsWaitForHostWork(t *testing.T) {
	k := open(t, spec)
	s, b := must(k.NewStream()), upload[int32](k, 0)
	q := must(Stream(s))
	buffer, _, err := Buffer(b)
	check(t, err)
	staged := must(mk.AllocPinned[int32](k, 1))
	staged.Local()[0] = 0
	gate := own(t, &cl.createUserEvent, &cl.releaseEvent, must(Context(k)))
	check(t, cl.enqueueBarrierWithWaitList.call(q, 1, uintptr(unsafe.Pointer(&gate)), 0))
	check(t, mk.CopyAsync(s, staged, mk.Of([]int32{7})))
	check(t, cl.enqueueWriteBuffer.call(q, buffer, clFalse, 0, 4, uintptr(unsafe.Pointer(&staged.Local()[0])), 0, 0, 0))
	if got := download(b); got[0] != 0 { // which must not wait for the stream either
		t.Errorf("the buffer holds %d before its stream has run", got[0])
	}
	check(t, cl.setUserEventStatus.call(gate, clComplete))
	check(t, s.Sync(t.Context()))
	if got := download(b); got[0] != 7 {
		t.Errorf("the native command read %d", got[0])
	}
}

func TestBadHandles(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	context, id := must(Context(k)), must(Device(k))
	other, _ := ownContext(t)
	newBuffer := func(context, flags uintptr) uintptr {
		return own(t, &cl.createBuffer, &cl.releaseMemObject, context, flags, 16, 0)
	}
	newQueue := func(context, properties uintptr) uintptr {
		return own(t, &cl.createCommandQueue, &cl.releaseCommandQueue, context, id, properties)
	}
	host := uintptr(unsafe.Pointer(&must(mk.AllocPinned[uint64](k, 1)).Local()[0]))
	*(*uint64)(raw.Pointer(host)) = 42
	for bad, text := range map[uintptr]string{0: "null", 8: "is not a cl_", host: "is not a cl_"} {
		wantText(t, errorOf(WrapContext(bad, id)), text)
		wantText(t, errorOf(WrapStream(k, bad)), text)
		wantText(t, errorOf(WrapBuffer[byte](k, bad, 1)), text)
		wantText(t, errorOf(WrapContext(context, bad)), "no platform lists device")
	}
	wantText(t, errorOf(WrapStream(k, newQueue(other, 0))), "another context")
	wantText(t, errorOf(WrapStream(k, newQueue(context, clQueueOutOfOrderExecModeEnable))), "out of order")
	wantText(t, errorOf(WrapBuffer[byte](k, newBuffer(other, 0), 1)), "another context")
	wantText(t, errorOf(WrapBuffer[byte](k, newBuffer(context, clMemReadOnly), 1)), "limit reading or writing")
	wantText(t, errorOf(WrapBuffer[int32](k, newBuffer(context, 0), 5)), "has 16 bytes, not 20")
	wantText(t, errorOf(mk.WrapMemory[byte](k, "text", 1)), "cannot wrap a string")
	wantText(t, errorOf(mk.WrapMemory[byte](k, nil, 1)), "")

	twice := newBuffer(context, 0)
	a, b := must(WrapBuffer[byte](k, twice, 16)), must(WrapBuffer[byte](k, twice, 16))
	wantDriverError(t, mk.Copy(a.Slice(0, 8), b.Slice(4, 12)), "clEnqueueCopyBuffer", -8, "CL_MEM_COPY_OVERLAP")
}

func TestHandlesNeedAnOpenKindOfTheClass(t *testing.T) {
	k := open(t, spec)
	s, b, host := must(k.NewStream()), upload(k, 1), must(mk.Host.NewStream())
	defer func() { check(t, host.Close()) }()
	check(t, k.Close())
	all := func(k *mk.Kind, s *mk.Stream, b mk.Buf[int]) []error {
		_, _, err := Buffer(b)
		return []error{
			err, errorOf(Context(k)), errorOf(Device(k)), errorOf(Stream(s)),
			errorOf(WrapStream(k, 1)), errorOf(WrapBuffer[int](k, 1, 1)),
		}
	}
	for i, err := range all(k, s, b) {
		if !errors.Is(err, errs.ErrClosed) {
			t.Errorf("call %d on a closed kind: %v", i, err)
		}
	}
	for i, err := range all(mk.Host, host, mk.Of([]int{1})) {
		if err == nil {
			t.Errorf("call %d on the host succeeded", i)
		}
	}
}

// Each constant in api.go is named after the header's, but for case and underscores.
func TestConstantsMatchTheHeader(t *testing.T) {
	needFile(t, "=/usr/include/CL/cl_ext.h", "opencl-c-headers")
	macros := map[string]string{}
	header := string(must(os.ReadFile("/usr/include/CL/cl.h")))
	for _, name := range regexp.MustCompile(`CL_\w+`).FindAllString(header, -1) {
		macros[strings.ReplaceAll(name, "_", "")] = name
	}
	source := "#define CL_TARGET_OPENCL_VERSION 300\n#include <CL/cl_ext.h>\n"
	api := string(must(os.ReadFile("api.go")))
	constants := regexp.MustCompile(`(?m)^\t(cl\w+) += (.+)$`).FindAllStringSubmatch(api, -1)
	if len(constants) < 30 {
		t.Fatalf("found only %d constants", len(constants))
	}
	for _, c := range constants {
		source += fmt.Sprintf("_Static_assert(%s == (%s), %q);\n", macros[strings.ToUpper(c[1])], c[2], c[1])
	}
	for _, status := range slices.Sorted(maps.Keys(statusNames)) {
		source += fmt.Sprintf("_Static_assert(%s == %d, \"status\");\n", statusNames[status], status)
	}
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "gcc", "gcc"), "-fsyntax-only", "-xc", "-")
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestOverlappingWrappingsOfOneBufferAreRefused(t *testing.T) {
	context, id := ownContext(t)
	buffer := own(t, &cl.createBuffer, &cl.releaseMemObject, context, clMemReadWrite, 16, 0)
	k := must(WrapContext(context, id))
	s, a, b := must(k.NewStream()), must(WrapBuffer[int32](k, buffer, 4)), must(WrapBuffer[int32](k, buffer, 4))
	wantText(t, mk.ReduceAsync(s, a.Slice(1, 4), mk.Sum, b.Slice(0, 3)), "overlaps source 0")
	wantText(t, mk.Copy(a.Slice(1, 4), b.Slice(0, 3)), "CL_MEM_COPY_OVERLAP")
	to, from := must(mk.Cast[byte](a)), must(mk.Cast[byte](b))
	set := pieces.Strided(2, []pieces.Dim{{Count: 4, DstStride: 4, SrcStride: 4}})
	wantText(t, memkind.CopyPieces(to.Slice(1, 16), from, set), "overlaps the source")
	check(t, memkind.CopyPieces(to.Slice(2, 16), from, set))
	wantText(t, guardedCopy(mk.GuardedCopyArgs{
		Device: must(mk.DeviceOf(k, className)), Stream: must(mk.StreamOf(s, className)),
		Dst: must(memkind.Reach(k, to.Slice(4, 16))), Src: must(memkind.Reach(k, from.Slice(0, 12))),
		Guard: must(memkind.Reach(k, must(mk.AllocPinned[byte](k, 8)))),
	}), "overlaps the source")
	check(t, errors.Join(mk.ReduceAsync(s, a, mk.Sum, b), k.Close()))
}
