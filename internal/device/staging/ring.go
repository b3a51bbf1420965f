package staging

import "github.com/gogex/gogex/internal/sys/raw"

// A Ring describes work that a stream and the host do in pieces, through two slots of memory. The host works on one
// while the stream empties and fills the other.
type Ring struct {
	Total, Piece int
	Width        int  // the bytes of a slot for each byte of a piece
	Backward     bool // see Pipeline
}

// A Piece is some bytes of the work, and the offset of their slot.
type Piece struct {
	At, Bytes, Slot int
	Last            bool
}

// A stream's queue is short, so long work gets large slots and not many pieces, up to a limit.
const (
	leastSlot = 1 << 20
	mostSlot  = 32 << 20
	fewPieces = 16
)

// NewRing chooses the pieces. They depend only on its arguments. With a width of 1 they are multiples of 64 KiB, and
// otherwise of 16 bytes, but for the last.
func NewRing(total, width int) Ring {
	slot := min(max(raw.RoundUp(total*width/fewPieces, 64<<10), leastSlot), mostSlot)
	return Ring{Total: total, Piece: min(raw.RoundUp(max(slot/width, 1), 16), total), Width: width}
}

// Pieces returns their number. Empty work has one.
func (r Ring) Pieces() int { return max((r.Total+r.Piece-1)/max(r.Piece, 1), 1) }

// Bytes returns the size of the slots that are used.
func (r Ring) Bytes() int { return min(r.Pieces(), 2) * r.Piece * r.Width }

// Run enqueues the work. begin fills a piece's slot and starts the host on it, and returns what makes the stream wait
// for the host. end then empties the slot.
func (r Ring) Run(begin func(Piece) (await func()), end func(Piece)) {
	var before Piece
	var awaitBefore func()
	for i := range r.Pieces() {
		p := Piece{At: i * r.Piece, Bytes: min(r.Piece, r.Total-i*r.Piece), Slot: i % 2 * r.Piece * r.Width, Last: i == r.Pieces()-1}
		if r.Backward {
			p.At = r.Total - p.At - p.Bytes
		}
		await := begin(p)
		if i > 0 {
			awaitBefore()
			end(before)
		}
		before, awaitBefore = p, await
	}
	awaitBefore()
	end(before)
}
