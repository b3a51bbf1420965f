//go:build !amd64

package simd

import "unsafe"

func vectorLevels() []*level { return nil }

//go:noinline
func copyPiece(dst, src unsafe.Pointer, n, _ int) { memmove(dst, src, n) }
