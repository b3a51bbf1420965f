package wire

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/core/errs"
)

const (
	// maxErrorText bounds an error's text, and maxDetail each other text that goes with it.
	maxErrorText, maxDetail = 8 << 10, 1 << 10
	// MaxError bounds what EncodeError returns.
	MaxError = maxErrorText + 4*maxDetail
)

// ErrMalformed is the cause given for a peer that sends what this version never would.
var ErrMalformed = errors.New("it sent a malformed message")

// sentinels lists, by bit, the errors that keep their identity between ranks.
var sentinels = [...]error{
	errs.ErrBounds, errs.ErrClosed, errs.ErrSkipped, errs.ErrMismatch, errs.ErrWouldBlock, errs.ErrDeadlock, errs.ErrNoMemory,
	errors.ErrUnsupported, syscall.ENOMEM, context.Canceled, context.DeadlineExceeded,
	io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission,
}

// encodedError is an error as it travels.
type encodedError struct {
	Text      string
	Sentinels uint32            `msgpack:",omitempty"`
	Errno     uint32            `msgpack:",omitempty"`
	Peer      *encodedPeer      `msgpack:",omitempty"`
	Driver    *errs.DriverError `msgpack:",omitempty"`
}

type encodedPeer struct {
	Rank  uint32
	Cause string
}

// EncodeError returns the bytes in which err travels, and none for nil. They keep its text, every sentinel that
// errors.Is finds in it, and any *errs.PeerError, *errs.DriverError and syscall.Errno.
func EncodeError(err error) []byte {
	if err == nil {
		return nil
	}
	e := encodedError{Text: shorten(err.Error(), maxErrorText)}
	for bit, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			e.Sentinels |= 1 << bit
		}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		e.Errno = uint32(errno)
	}
	if dead, _ := errors.AsType[*errs.PeerError](err); dead != nil {
		if e.Peer = (&encodedPeer{Rank: uint32(dead.Rank)}); dead.Err != nil {
			e.Peer.Cause = shorten(dead.Err.Error(), maxDetail)
		}
	}
	if d, _ := errors.AsType[*errs.DriverError](err); d != nil {
		e.Driver = &errs.DriverError{Call: shorten(d.Call, maxDetail), Code: d.Code, Text: shorten(d.Text, maxDetail)}
	}
	data, _ := msgpack.Marshal(&e) // it cannot fail for this type
	return data
}

// shorten cuts from the middle, since an error that has come through many calls has its cause at the end.
func shorten(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	kept := (limit - len(gap)) / 2
	return strings.ToValidUTF8(text[:kept]+gap+text[len(text)-kept:], "")
}

// DecodeError undoes EncodeError, and does not keep data. Other bytes give ErrMalformed.
func DecodeError(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	var e encodedError
	if len(data) > MaxError || msgpack.Unmarshal(data, &e) != nil {
		return ErrMalformed
	}
	err := &remoteError{text: e.Text}
	for bit, sentinel := range sentinels {
		if e.Sentinels&(1<<bit) != 0 {
			err.causes = append(err.causes, sentinel)
		}
	}
	if e.Errno != 0 {
		err.causes = append(err.causes, syscall.Errno(e.Errno))
	}
	if e.Peer != nil {
		err.causes = append(err.causes, &errs.PeerError{Rank: int(e.Peer.Rank), Err: errors.New(e.Peer.Cause)})
	}
	if e.Driver != nil {
		err.causes = append(err.causes, e.Driver)
	}
	return err
}

type remoteError struct {
	text   string
	causes []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.causes }
