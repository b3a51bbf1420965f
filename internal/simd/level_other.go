package simd

import "unsafe"

func vectorLevels() []*level { return nil }

// Copy copies n bytes. dst and src may not overlap.
func Copy(dst, src unsafe.Pointer, n int) { copy(view[byte](dst, n), view[byte](src, n)) }
