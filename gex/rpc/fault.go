package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/gogex/gogex/gex"
)

// An error travels as a fault:
//
//	| a bit for each sentinel (16) | a dead rank plus one, or 0 (32) | length of its cause (16) | cause | text |
const (
	faultHead    = 8
	maxFaultText = 8 << 10
	maxFaultSize = faultHead + 2*maxFaultText
)

var sentinels = []error{
	gex.ErrBounds, gex.ErrClosed, gex.ErrMismatch, gex.ErrWouldBlock, errors.ErrUnsupported,
	context.Canceled, context.DeadlineExceeded,
}

// remoteError is an error from another rank.
type remoteError struct {
	text   string
	causes []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.causes }

func encodeFault(err error) []byte {
	var bits uint16
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			bits |= 1 << i
		}
	}
	deadRank, cause := 0, ""
	if dead, ok := errors.AsType[*gex.PeerError](err); ok && dead != nil {
		if deadRank = dead.Rank + 1; dead.Err != nil {
			cause = shorten(dead.Err.Error())
		}
	}
	data := binary.LittleEndian.AppendUint16(nil, bits)
	data = binary.LittleEndian.AppendUint32(data, uint32(deadRank))
	data = binary.LittleEndian.AppendUint16(data, uint16(len(cause)))
	return append(append(data, cause...), shorten(err.Error())...)
}

// shorten cuts from the middle, since an error that has come through many calls has its cause at the end.
func shorten(text string) string {
	const gap = " ... "
	const kept = (maxFaultText - len(gap)) / 2
	if len(text) <= maxFaultText {
		return text
	}
	return strings.ToValidUTF8(text[:kept]+gap+text[len(text)-kept:], "")
}

// decodeFault returns the error that travelled, or errMalformed.
func decodeFault(data []byte) error {
	if len(data) < faultHead || int(binary.LittleEndian.Uint16(data[6:])) > len(data)-faultHead {
		return errMalformed
	}
	bits, deadRank := binary.LittleEndian.Uint16(data), binary.LittleEndian.Uint32(data[2:])
	cut := faultHead + int(binary.LittleEndian.Uint16(data[6:]))
	err := &remoteError{text: string(data[cut:])}
	for i, sentinel := range sentinels {
		if bits&(1<<i) != 0 {
			err.causes = append(err.causes, sentinel)
		}
	}
	if deadRank != 0 {
		cause := errors.New(string(data[faultHead:cut]))
		err.causes = append(err.causes, &gex.PeerError{Rank: int(deadRank) - 1, Err: cause})
	}
	return err
}
