package raw

import (
	"runtime"
	"strconv"
	"strings"
)

// GoroutineID returns the number that a stack dump gives the caller. It takes microseconds.
func GoroutineID() uint64 {
	var text [32]byte
	digits, _, _ := strings.Cut(strings.TrimPrefix(string(text[:runtime.Stack(text[:], false)]), "goroutine "), " ")
	id, _ := strconv.ParseUint(digits, 10, 64)
	return id
}

// GrowStack gives a new goroutine the stack that a driver's call will need. Left to double from deep within that call, it
// would take longer than a short copy.
//
//go:noinline
func GrowStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}
