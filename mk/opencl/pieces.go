package opencl

import (
	"errors"

	"github.com/gogex/gogex/mk"
)

func copyPieces(mk.CopyPiecesArgs) error { return errors.ErrUnsupported }
