package simd

import (
	"hash/crc32"
	"sync"
)

// castagnoli is made at first use, since that takes a noticeable part of a rank's start.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

func portableCRC32C(crc uint32, b []byte) uint32 { return crc32.Update(crc, castagnoli(), b) }

func portableCopyCRC32C(crc uint32, header, dst, src []byte) uint32 {
	return CRC32C(CRC32C(crc, header), dst[:copy(dst, src)])
}
