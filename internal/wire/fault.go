package wire

import (
	"errors"
	"strings"
	"syscall"

	"github.com/gogex/gogex/internal/errs"
)

// MaxFaultText bounds the text of an error that travels between ranks.
const MaxFaultText = 1024

// sentinels lists, by code, the errors that keep their identity between ranks. The first that matches is taken.
var sentinels = []error{nil, errs.ErrBounds, errs.ErrSkipped, errs.ErrClosed, errs.ErrMismatch, errors.ErrUnsupported, syscall.ENOMEM, errs.ErrNoMemory, errs.ErrDeadlock}

// EncodeError returns the code and text with which err travels.
func EncodeError(err error) (code uint64, text string) {
	text = err.Error()
	if len(text) > MaxFaultText {
		text = strings.ToValidUTF8(text[:MaxFaultText], "")
	}
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return uint64(i), text
		}
	}
	return 0, text
}

// DecodeError rebuilds an error from another rank.
func DecodeError(code uint64, text string) error {
	fault := &remoteError{text: text}
	if code < uint64(len(sentinels)) {
		fault.sentinel = sentinels[code]
	}
	return fault
}

type remoteError struct {
	text     string
	sentinel error
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.sentinel }
