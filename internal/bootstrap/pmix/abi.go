package pmix

import (
	"math"
	"structs"
)

// From pmix_common.h. TestABI checks each.
const (
	maxNamespace = 255
	maxKey       = 511
	rankWildcard = math.MaxUint32 - 1
	scopeGlobal  = 3

	statusSuccess     = 0
	statusUnreachable = -25

	typeBool       = 1
	typeUint32     = 14
	typeByteObject = 27

	keyJobSize     = "pmix.job.size"
	keyCollectData = "pmix.collect"
)

// proc is pmix_proc_t.
type proc struct {
	_         structs.HostLayout
	namespace [maxNamespace + 1]byte
	rank      uint32
}

// value is pmix_value_t. Its union holds a number in the low bytes of word, or a byte object's address and length.
type value struct {
	_      structs.HostLayout
	kind   uint16
	word   uintptr
	length uintptr
	_      uintptr
}

// info is pmix_info_t.
type info struct {
	_     structs.HostLayout
	key   [maxKey + 1]byte
	flags uint32
	value value
}

// flag returns the attribute that sets key to true.
func flag(key string) *info {
	i := &info{value: value{kind: typeBool, word: 1}}
	copy(i.key[:], key)
	return i
}
