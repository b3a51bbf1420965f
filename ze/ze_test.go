//go:build linux && !gex_portable

package ze

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/mktest"
)

func TestConformance(t *testing.T) {
	use(t)
	mktest.Run(t, "ze:0")
}

// particular is the tests of this class's own choices, which depend on the driver and the device.
const particular = "TestKernels|TestPeers|TestCopyPassesAHeldStream|TestShareBetweenProcesses|" +
	"TestOwnCommandsRunInAStreamsOrder|TestWrapOwnContextListAndMemory"

func TestOtherDriversAndDevices(t *testing.T) {
	for differences, tests := range map[string]string{
		"old,no-copy-engine,no-fp64": particular + "|TestConformance",
		"no-peers,no-denormals":      particular,
		"no-compiler":                particular,
		"tiles":                      particular,
	} {
		t.Run(differences, func(t *testing.T) {
			pass(t, child(t, "variant", tests, onDouble(t, "GOGEX_DOUBLE_ZE="+differences)...))
		})
	}
}

// A stream that waits stops all others there, so that one check cannot pass. Nothing else may deadlock.
func TestOneComputeEngine(t *testing.T) {
	command := child(t, "variant", "TestConformance", onDouble(t, "GOGEX_DOUBLE_ZE=one-compute-engine")...)
	command.Args = append(command.Args, "-test.skip=TestConformance/held_stream")
	pass(t, command)
}

func mappings() string { return string(must(os.ReadFile("/proc/self/maps"))) }

func TestDebiansLoader(t *testing.T) {
	if !isChild(t, func() []string { return onDouble(t, "LD_LIBRARY_PATH=") }) {
		return
	}
	must(mk.Count(className))
	if strings.Contains(mappings(), "/vendors/lib/libze_") || !strings.Contains(mappings(), "/libze_validation_layer") {
		t.Fatal("this is not the system's loader with its validation layer")
	}
	pass(t, child(t, "old loader", particular+"|TestConformance"))
}

func TestValidationLayerCatchesAWrongStype(t *testing.T) {
	if !isChild(t, func() []string { return onDouble(t) }) {
		return
	}
	use(t) // whose audit shows that the call did not get as far as the double
	driver := must(findGPUs())[0].driver
	desc, context := flagsDesc{stype: stypeEventDesc}, uintptr(0)
	err := call(api.ContextCreate, driver.handle,
		uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&context)))
	refused(t, err, "zeContextCreate: ZE_RESULT_ERROR_INVALID_ARGUMENT")
}

func TestAuditCatchesBrokenRulesAndLeaks(t *testing.T) {
	if !isChild(t, func() []string { return onDouble(t) }) {
		return
	}
	use(t)
	k := open(t, "ze:0")
	s := must(mk.StreamOf(must(k.NewStream()), className)).(*stream)
	hold := must(s.hold())
	refused(t, hold.reset(), "ZE_RESULT_ERROR_INVALID_ARGUMENT")
	check(t, hold.signal())
	report := doubles.Audit(className)
	refused(t, report, "a list has still to signal the event or to wait for it")
	refused(t, report, "live command list: 2")
}

func TestNoDriver(t *testing.T) {
	if os.Getenv(roleVariable) == "" {
		newer := filepath.Dir(testenv.Vendor(t, "lib/libze_loader.so.1"))
		for _, folder := range []string{"", newer} {
			// Naming a driver that is not there keeps the loader from any that the machine has.
			absent := "ZE_ENABLE_ALT_DRIVERS=" + filepath.Join(t.TempDir(), "libabsent.so")
			pass(t, child(t, "no driver", t.Name(), "LD_LIBRARY_PATH="+folder, absent, "ZE_ENABLE_VALIDATION_LAYER=0"))
		}
		return
	}
	if strings.Contains(mappings(), "libze_loader") {
		t.Error("importing the package has loaded the library")
	}
	for _, err := range []error{second(mk.Count(className)), second(mk.Open("ze:0")), second(WrapContext(1, 1))} {
		refused(t, err, "found no driver with a GPU: zeInit: ZE_RESULT_ERROR_UNINITIALIZED")
		if !vendorlib.HasCode(err, 0x78000001) {
			t.Errorf("%v lacks the vendor's code", err)
		}
	}
}

func TestNoDevice(t *testing.T) {
	if isChild(t, func() []string { return onDouble(t, "GOGEX_DOUBLE_ZE=no-devices") }) {
		refused(t, second(mk.Count(className)), "no Level Zero driver has a GPU")
	}
}

func TestBrokenLibrary(t *testing.T) {
	if isChild(t, func() []string {
		folder := t.TempDir()
		check(t, os.WriteFile(filepath.Join(folder, "libze_loader.so.1"), nil, 0o644))
		return []string{"LD_LIBRARY_PATH=" + folder}
	}) {
		refused(t, second(mk.Count(className)), "cannot load libze_loader.so.1")
	}
}

func TestBadInput(t *testing.T) {
	double := use(t)
	k := open(t, "ze:0")
	refused(t, second(mk.Open(fmt.Sprint("ze:", must(mk.Count(className))))), "device")
	refused(t, second(mk.Open("ze:x")), "ze:x")

	_, err := mk.Alloc[byte](k, 1<<46)
	refused(t, err, "zeMemAllocDevice: ZE_RESULT_ERROR_")
	_, pinnedErr := mk.AllocPinned[byte](k, 1<<46)
	refused(t, pinnedErr, "zeMemAllocHost: ZE_RESULT_ERROR_")
	if !errors.Is(err, errs.ErrNoMemory) || !errors.Is(pinnedErr, errs.ErrNoMemory) {
		t.Errorf("got %v and %v, want ErrNoMemory", err, pinnedErr)
	}
	if double { // Intel's driver calls a size that can never fit unsupported
		refused(t, err, fmt.Sprintf("ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY (code %d)", 0x70000003))
		refused(t, pinnedErr, fmt.Sprintf("ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY (code %d)", 0x70000002))
		check(t, must(mk.Alloc[byte](k, int(stateOf(k).properties.maxMemAllocSize)+1)).Free())
	}

	b, s := upload(k, []byte{1}), must(k.NewStream())
	check(t, s.Close())
	refused(t, mk.CopyAsync(s, b, b), "closed")
	refused(t, second(Stream(s)), "closed")
	check(t, b.Free())
	refused(t, b.Free(), "freed")
	check(t, k.Close())
	refused(t, second(Context(k)), "closed")
}

// The host would hide a kernel that failed to load, so this calls the hook.
func TestKernels(t *testing.T) {
	double := use(t)
	k := open(t, "ze:0")
	s := closeAtEnd(t, must(k.NewStream()))
	want := []byte{1, 2, 3, 4, 5, 6, 7, 8}
	for _, number := range kernels.Types {
		dst, src := upload(k, make([]byte, 8)), must(mk.SpanOf(upload(k, want), className))
		err := hooks().Reduce(mk.ReduceArgs{
			Stream: must(mk.StreamOf(s, className)), Type: number, Op: mk.Max,
			Dst: must(mk.SpanOf(dst, className)), Sources: []mk.Span{src, src},
		})
		lacks := variant("no-compiler")
		switch number {
		case mk.TypeFloat64:
			lacks = lacks || variant("no-fp64") || !double && err != nil
		case mk.TypeFloat32, mk.TypeFloat16, mk.TypeBFloat16:
			lacks = lacks || variant("no-denormals")
		}
		if lacks && !errors.Is(err, errors.ErrUnsupported) || !lacks && err != nil {
			t.Errorf("%v: got %v", number, err)
		}
		check(t, s.Sync(t.Context()))
		if !lacks {
			holds(t, dst, want)
		}
	}

	// More vectors than the largest grid has threads.
	ones := slices.Repeat([]float64{1}, 2*maxGroups*maxGroupSize+3)
	sum := upload(k, ones)
	check(t, mk.ReduceAsync(s, sum, mk.Sum, sum, sum))
	check(t, s.Sync(t.Context()))
	holds(t, sum, slices.Repeat([]float64{2}, len(ones)))
}

func TestPeers(t *testing.T) {
	double := use(t)
	for _, index := range []int{0, must(mk.Count(className)) - 1} {
		near, far := open(t, "ze:0"), open(t, fmt.Sprint("ze:", index))
		a, b := upload(near, []int32{1, 2, 3}), upload(far, []int32{10, 20, 30})
		_, err := hooks().PeerAccess(must(mk.DeviceOf(near, className)), must(mk.DeviceOf(far, className)), mk.Memory{})
		if reached := index == 0 || !variant("no-peers"); (double || index == 0) && reached != (err == nil) {
			t.Errorf("access to device %d gave %v", index, err)
		}
		s := closeAtEnd(t, must(near.NewStream()))
		check(t, mk.ReduceAsync(s, a, mk.Sum, a, b))
		check(t, s.Sync(t.Context()))
		check(t, mk.Copy(b, a))
		holds(t, b, []int32{11, 22, 33})
	}
}

func TestCopyPassesAHeldStream(t *testing.T) {
	double := use(t)
	k := open(t, "ze:0")
	s, b := closeAtEnd(t, must(k.NewStream())), upload(k, []byte{1})
	class, d := hooks(), must(mk.DeviceOf(k, className))
	hold, err := class.Hold(d, must(mk.StreamOf(s, className)))
	if variant("no-copy-engine") || !double && stateOf(k).copy == stateOf(k).compute {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("with one engine, Hold gave %v", err)
		}
		return
	}
	check(t, err)
	fill(t, must(Stream(s)), b, 2)
	after := must(s.Record())
	holds(t, b, []byte{1})
	if must(after.Test()) {
		t.Error("the stream has passed the hold")
	}
	check(t, class.Release(d, hold))
	check(t, after.Wait(t.Context()))
	holds(t, b, []byte{2})
	check(t, class.HoldDestroy(d, hold))
}

func TestEventsAreReused(t *testing.T) {
	use(t)
	k := open(t, "ze:0")
	s := closeAtEnd(t, must(k.NewStream()))
	native := must(mk.StreamOf(s, className)).(*stream)
	const many = 2*eventsPerPool + 1
	for range 2 {
		var events []event
		for range many {
			events = append(events, must(native.record()))
		}
		for _, e := range events {
			check(t, errors.Join(e.wait(), native.events.put(e)))
		}
	}
	if made := len(native.events.made); made != many+1 { // one is the copier's
		t.Errorf("%d events were made for %d at a time", made, many)
	}
}

func TestKernelsThatDoNotLoadAreWarnedOf(t *testing.T) {
	if !isChild(t, func() []string { return onDouble(t, "GOGEX_DOUBLE_ZE=no-compiler") }) {
		return
	}
	use(t)
	warnings := warn.Record(t)
	must(open(t, "ze:0").NewStream())
	must(open(t, "ze:1").NewStream())
	if got := warnings(); len(got) != 1 || !strings.Contains(got[0], "the host reduces instead: zeModuleCreate") {
		t.Errorf("got the warnings %q", got)
	}
}
