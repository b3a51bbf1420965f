package doubles

import (
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
)

// control returns one of the functions that a loaded double has for tests.
func control(class, name string) (f dl.Func, err error) {
	library, err := Loaded(class)
	if err != nil {
		return f, err
	}
	if library == nil {
		return f, fmt.Errorf("the double of %s is not loaded", class)
	}
	err = library.Require(map[string]*dl.Func{name: &f})
	return f, err
}

// Calls returns how often this process has called each of the double's entry points since the last Calls, by the names
// that they are linked by, such as cuMemFree_v2. It returns nil if the double is not loaded.
func Calls(class string) map[string]int {
	list, err := control(class, "gogex_double_calls")
	if err != nil {
		return nil
	}
	report := make([]byte, 16<<10)
	n := list.Call(uintptr(unsafe.Pointer(&report[0])), uintptr(len(report)))
	calls := map[string]int{}
	for line := range strings.Lines(string(report[:n])) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		count, _ := strconv.Atoi(text)
		calls[name] += count
	}
	return calls
}

// Fail makes this process's contexts on a device of cuda or hip fail, as after a kernel's fault. Their enqueued work
// never runs, and every call in them gives error 700, also one that is waiting. A call that frees or destroys still
// does so, which lets [Audit] find what the caller has not tried to give back.
func Fail(class string, device int) error { return setFailed(class, device, 1) }

// Mend undoes [Fail] for later tests in the process, since a device of hip has one context for good. The device's work
// stays lost.
func Mend(class string, device int) error { return setFailed(class, device, 0) }

func setFailed(class string, device int, failed uintptr) error {
	set, err := control(class, "gogex_double_fail")
	if err != nil {
		return err
	}
	if contexts := int32(set.Call(uintptr(device), failed)); contexts == 0 && failed != 0 {
		return fmt.Errorf("%s:%d has no context", class, device)
	}
	return nil
}
