//go:build !unix

package replace

import (
	"io/fs"
	"os"
)

func keepOwner(*os.File, fs.FileInfo) {}
