package npy

import (
	"errors"
	"fmt"
	"os"
)

// A File is open at its first element, and long enough for all of them.
type File struct {
	*os.File
	Header
}

// Open opens a file and reads its header.
func Open(path string) (*File, error) {
	// Opening a pipe could wait for ever, and a pipe has no size to check.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("it is no regular file (its mode is %v)", info.Mode())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var h Header
	info, err := file.Stat()
	if err == nil {
		h, err = ReadHeader(file, info.Size())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{file, h}, nil
}
