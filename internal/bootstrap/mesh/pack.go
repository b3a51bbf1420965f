package mesh

import (
	"bytes"
	"compress/flate"

	"github.com/gogex/gogex/internal/bootstrap/frame"
)

// packFrom is the size of a frame from which compressing it once costs less than sending it to many.
const packFrom = 16 << 10

// packed is a compressed frame. What a server sends to all has a record of each rank, so its bytes grow as the square of
// the ranks, and the records are much alike.
type packed struct{ Deflated []byte }

// encodeForAll returns a frame for many links.
func encodeForAll(message any) []byte {
	plain := encode(message)
	if len(plain) < packFrom {
		return plain
	}
	var deflated bytes.Buffer
	w, _ := flate.NewWriter(&deflated, flate.DefaultCompression) // the level is valid, and a buffer takes every write
	_, _ = w.Write(plain)
	if _ = w.Close(); deflated.Len() >= len(plain) {
		return plain
	}
	return encode(packed{deflated.Bytes()})
}

func (p packed) unpack() (frame.Envelope, error) {
	return codec.Read(flate.NewReader(bytes.NewReader(p.Deflated)))
}
