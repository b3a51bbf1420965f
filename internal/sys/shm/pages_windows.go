package shm

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/raw"
)

// granule is the alignment of a mapping's address.
const granule = 64 << 10

func mapAnonymous(hint unsafe.Pointer, length int) (unsafe.Pointer, error) {
	at, err := windows.VirtualAlloc(uintptr(hint), uintptr(length), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	switch {
	case err == nil:
		return raw.Pointer(at), nil
	case hint != nil:
		return mapAnonymous(nil, length)
	}
	return nil, fmt.Errorf("%w: %w", syscall.ENOMEM, err)
}

// blank gives the pages' memory back and leaves their contents unspecified. Decommitting them would make a store that
// races with it fault, so they count against the system's commit limit until they are unmapped.
func (p pages) blank() error {
	_, _ = windows.VirtualAlloc(uintptr(p.base), uintptr(p.length), windows.MEM_RESET, windows.PAGE_READWRITE)
	_ = windows.VirtualUnlock(uintptr(p.base), uintptr(p.length)) // pages that are not locked leave the working set
	return nil
}

func (p pages) unmap() { _ = windows.VirtualFree(uintptr(p.base), 0, windows.MEM_RELEASE) }

// Reserve returns addresses that nothing else has, and that fault when they are touched.
func Reserve(bytes int) ([]byte, error) {
	at, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
	if err != nil {
		return nil, err
	}
	return raw.At(raw.Pointer(at), bytes), nil
}

// Unreserve undoes Reserve.
func Unreserve(addresses []byte) { pages{base: raw.Data(addresses)}.unmap() }

// addressLimit stands for the commit limit, which counts every page that may be touched.
func addressLimit() (bytes int, limited bool) { return int(machine.TotalMemory()), true }

func addressSpace() uintptr { return 1 << 47 }
