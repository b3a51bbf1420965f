// Package disk is a class of device whose memory is temporary files. Like a GPU's, that memory cannot be loaded or
// stored, only copied. The class has the three required hooks and no others.
package disk

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gogex/gogex/mk"
)

// maxSegment is a limit of our own: a file system would accept a sparse file of almost any size.
const maxSegment = 1 << 30

func init() {
	mk.Register(&mk.Class{
		Name:           "disk",
		SegmentCreate:  createSegment,
		SegmentDestroy: destroySegment,
		Copy:           copySpan,
	})
}

// createSegment leaves Host nil, which is what makes the memory a device's. State comes back in every span.
func createSegment(args mk.SegmentCreateArgs) (mk.Memory, error) {
	if args.Wrap != nil {
		return mk.Memory{}, nil // part of a file that we have already
	}
	if args.Bytes > maxSegment {
		return mk.Memory{}, fmt.Errorf("disk: a segment has at most %d bytes", maxSegment)
	}
	file, err := os.CreateTemp("", "disk-segment-")
	if err != nil {
		return mk.Memory{}, err
	}
	// With no name it vanishes with the process. Growing a file fills it with zeros, as a new segment must be.
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(int64(args.Bytes))); err != nil {
		return mk.Memory{}, errors.Join(err, file.Close())
	}
	return mk.Memory{State: file}, nil
}

func destroySegment(args mk.SegmentDestroyArgs) error {
	if args.Wrapped {
		return nil
	}
	return fileOf(args.Memory).Close()
}

func fileOf(m mk.Memory) *os.File {
	file, _ := m.State.(*os.File)
	return file
}

// copySpan is called from many goroutines at once, so it uses no file position.
func copySpan(_ mk.Device, dst, src mk.Span) (err error) {
	switch {
	case src.Host() != nil:
		_, err = fileOf(dst.Memory).WriteAt(src.Host(), int64(dst.Offset))
	case dst.Host() != nil:
		_, err = fileOf(src.Memory).ReadAt(dst.Host(), int64(src.Offset))
	default:
		to := io.NewOffsetWriter(fileOf(dst.Memory), int64(dst.Offset))
		from := io.NewSectionReader(fileOf(src.Memory), int64(src.Offset), int64(src.Bytes))
		_, err = io.CopyN(to, from, int64(src.Bytes))
	}
	return err
}
