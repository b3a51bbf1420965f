package mk

// CopyPiecesArgs is the argument of [Class.CopyPieces].
type CopyPiecesArgs struct {
	_      struct{}
	Device Device
}
