//go:build !linux

package gpu

import (
	"errors"
	"os"
)

type dispenser struct{}

func newDispenser([]sharedChunk) (*dispenser, *os.File, error) {
	return nil, nil, errors.ErrUnsupported
}

func (*dispenser) close() error { return nil }

func collectChunks(*os.File, uint64, func(sharedChunk) error) error { return errors.ErrUnsupported }
