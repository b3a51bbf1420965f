package reliable

import (
	"slices"
	"sync"

	"github.com/gogex/gogex/internal/sys/raw"
)

const blockSize = 16 << 10

// block is made of words so that it is aligned as the stream is.
type block [blockSize / 8]uint64

var blocks = sync.Pool{New: func() any { return new(block) }}

// buffer holds parts of a stream by offset. It holds nothing while it is empty, so an idle connection is small.
type buffer struct {
	first  uint64   // the index in the stream of blocks[0]
	blocks []*block // nil where nothing has been written
}

// run returns up to n bytes from an offset, as many as are contiguous, making room for them if need be.
func (b *buffer) run(offset uint64, n int) []byte {
	index := offset / blockSize
	if len(b.blocks) == 0 {
		b.first = index
	}
	if index < b.first {
		b.blocks = slices.Insert(b.blocks, 0, make([]*block, b.first-index)...)
		b.first = index
	}
	for index-b.first >= uint64(len(b.blocks)) {
		b.blocks = append(b.blocks, nil)
	}
	slot := &b.blocks[index-b.first]
	if *slot == nil {
		*slot, _ = blocks.Get().(*block)
	}
	bytes := raw.Bytes((*slot)[:])[offset%blockSize:]
	return bytes[:min(n, len(bytes))]
}

func (b *buffer) write(offset uint64, data []byte) {
	for len(data) > 0 {
		n := copy(b.run(offset, len(data)), data)
		offset, data = offset+uint64(n), data[n:]
	}
}

// dropBefore gives back the blocks that lie wholly before an offset.
func (b *buffer) dropBefore(offset uint64) {
	if index := offset / blockSize; index > b.first {
		b.drop(int(min(index-b.first, uint64(len(b.blocks)))))
	}
}

func (b *buffer) clear() {
	if b.drop(len(b.blocks)); cap(b.blocks) > 2*keptEntries {
		b.blocks = nil
	}
}

func (b *buffer) drop(n int) {
	for _, block := range b.blocks[:n] {
		if block != nil {
			blocks.Put(block)
		}
	}
	b.blocks = slices.Delete(b.blocks, 0, n)
	b.first += uint64(n)
}

func (b *buffer) held() int { return len(b.blocks) * blockSize }
