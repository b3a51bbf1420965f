package kernels

import (
	"structs"

	"github.com/gogex/gogex/internal/device/words"
)

// Words is the kernel of package words, for CUDA and HIP. It has one block, and takes a [WordsCall].
const Words = "gogex_words"

// A WordsCall is a [words.Call] with addresses, which are 0 for empty spans.
type WordsCall struct {
	_                                      structs.HostLayout
	Word, Slot, FailedAt, Mailbox, Claimed uint64
	words.Scalars
}

// NewWordsCall also returns the threads that the launch needs. claimed is a word on the device that starts as 0.
func NewWordsCall(c words.Call, mailbox, claimed uintptr) (_ WordsCall, threads int) {
	if threads = 1; c.Mode == words.Serve || c.Mode == words.Wait {
		threads = 512
	}
	return WordsCall{
		Word: address(c.Word), Slot: address(c.Slot), FailedAt: address(c.FailedAt), Mailbox: uint64(mailbox), Claimed: uint64(claimed),
		Scalars: c.Scalars,
	}, threads
}
