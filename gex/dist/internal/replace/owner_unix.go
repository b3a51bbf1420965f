//go:build unix

package replace

import (
	"io/fs"
	"os"
	"syscall"
)

// keepOwner gives a file the group and the owner of an old one, as far as this process may.
func keepOwner(file *os.File, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_, _ = file.Chown(-1, int(stat.Gid)), file.Chown(int(stat.Uid), -1)
	}
}
