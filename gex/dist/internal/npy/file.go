package npy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// A File is open at its first element, and long enough for all of them.
type File struct {
	*os.File
	Header
	opened fs.FileInfo
	rest   *io.SectionReader // what follows the elements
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
	f := &File{File: file}
	if err := f.start(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

func (f *File) start() (err error) {
	if f.opened, err = f.Stat(); err != nil {
		return err
	}
	if f.Header, err = ReadHeader(f, f.opened.Size()); err != nil {
		return err
	}
	first, err := f.Seek(0, io.SeekCurrent)
	bytes := int64(f.Type.size)
	for _, n := range f.Shape {
		bytes *= int64(n) // ReadHeader has seen that they fit
	}
	f.rest = io.NewSectionReader(f, first+bytes, f.opened.Size()-first-bytes)
	return err
}

// Matches returns what differs, unless the elements have that type and shape.
func (h Header) Matches(want Header) error {
	switch sameShape := slices.Equal(h.Shape, want.Shape); {
	case sameShape && h.Type == want.Type:
		return nil
	case sameShape:
		return fmt.Errorf("the file holds %v, not %v, and Load converts no types", h.Type, want.Type)
	case h.Type == want.Type:
		return fmt.Errorf("the file has the shape %v, not %v", h.Shape, want.Shape)
	}
	return fmt.Errorf("the file holds %v of %v, not %v of %v", h.Shape, h.Type, want.Shape, want.Type)
}

// NextValue reads the next of the records that follow the elements, which must be one value of that type.
func (f *File) NextValue(t Type, dst []byte) error {
	at, _ := f.rest.Seek(0, io.SeekCurrent)
	if at == f.rest.Size() {
		return errors.New("the file ends before it; LoadWith takes only the values that SaveWith was given")
	}
	h, err := ReadHeader(f.rest, f.rest.Size()-at)
	if err != nil {
		return err
	}
	if err := h.Matches(Header{Type: t}); err != nil {
		return err
	}
	_, err = io.ReadFull(f.rest, dst)
	h.ToNative(dst)
	return err
}

// Unchanged returns an error if the file has been written since Open. One that has been renamed over is still whole.
func (f *File) Unchanged() error {
	now, err := f.Stat()
	if err == nil && (now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime())) {
		return fmt.Errorf("the file changed while it was read (it had %d bytes, and has %d)", f.opened.Size(), now.Size())
	}
	return err
}
