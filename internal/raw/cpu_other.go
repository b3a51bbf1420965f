//go:build !amd64 && !arm64

package raw

import "unsafe"

// onStack cannot tell here, and a copy is always safe.
func onStack(unsafe.Pointer) bool { return true }

// Relax tells the core that the caller is spinning.
func Relax() {}
