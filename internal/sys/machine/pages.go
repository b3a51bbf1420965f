package machine

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// HugePages describes the kernel's transparent huge pages.
type HugePages struct {
	// Size is a power of two. On arm64 it is 2, 32 or 512 MiB, with pages of 4, 16 or 64 KiB.
	Size int
	// Unasked says that shared memory may get them without advice, so that one byte of it can take Size.
	Unasked bool
}

// ReadHugePages asks the kernel. Where that does not say, Size is what one page of a page table maps.
func ReadHugePages() HugePages {
	return readHugePages(os.DirFS("/sys/kernel/mm/transparent_hugepage"), os.Getpagesize())
}

func readHugePages(folder fs.FS, page int) HugePages {
	text, _ := fs.ReadFile(folder, "hpage_pmd_size")
	size, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || size <= page || size&(size-1) != 0 {
		size = page / 8 * page
	}
	// The one in force has brackets: "always within_size advise [never] deny force".
	text, _ = fs.ReadFile(folder, "shmem_enabled")
	_, chosen, _ := strings.Cut(string(text), "[")
	chosen, _, _ = strings.Cut(chosen, "]")
	return HugePages{Size: size, Unasked: chosen == "always" || chosen == "within_size" || chosen == "force"}
}
