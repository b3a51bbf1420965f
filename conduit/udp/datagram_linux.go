package udp

import (
	"encoding/binary"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// A datagram is an envelope, a header and data, little-endian. With encryption the data is sealed, and the 16 bytes that
// follow it vouch for the rest too.
//
//	envelope: | job tag (8) | checksum (4) | sender's rank (3) | kind (1) | number (8) |
//	stream:   | offset (8) | ack (8) | echo (8) | window (4) | delay (3) | flags (1) | data |
//	ack:      the same, with ranges in place of data, each | start - ack (4) | length (4) |
//	hello:    | sender's clock (8) | candidate's index (4) | this datagram's size (4) | window (4) | purpose (1) | spare (1) | 0 (2) | spread (8) | padding |
//	welcome:  the hello's header, with the answerer's window
//
// In a hello or a welcome the tag is a MAC instead. It is put on last, so the seal does not cover the tag.
//
// All parts are multiples of 8 bytes, so a message that lies within one datagram is aligned where it is.
const (
	envelopeSize = 24
	headerSize   = 32
	rangeSize    = 8

	checksumAt = 8
	senderAt   = 12 // the checksum covers all from here on
	numberAt   = 16
	offsetAt   = envelopeSize
	dataAt     = envelopeSize + headerSize
)

type kind uint8

const (
	kindStream kind = iota + 1
	kindAck
	kindHello
	kindWelcome
)

func (k kind) greets() bool { return k == kindHello || k == kindWelcome }

var le = binary.LittleEndian

type envelope struct {
	sender int
	kind   kind
	number uint64
}

func (e envelope) encode(b []byte, tag uint64) {
	le.PutUint64(b, tag)
	le.PutUint64(b[checksumAt:], uint64(e.sender)<<32|uint64(e.kind)<<56) // in one store, as the checksum loads it
	le.PutUint64(b[numberAt:], e.number)
}

func decodeEnvelope(b []byte) envelope {
	word := le.Uint32(b[senderAt:])
	return envelope{sender: int(word & (1<<24 - 1)), kind: kind(word >> 24), number: le.Uint64(b[numberAt:])}
}

// encodeHeader writes h and its ranges, and returns their length.
func encodeHeader(b []byte, h *reliable.Header) int {
	le.PutUint64(b, h.Offset)
	le.PutUint64(b[8:], h.Ack)
	le.PutUint64(b[16:], h.Echo)
	le.PutUint32(b[24:], h.Window)
	le.PutUint32(b[28:], min(h.Delay, 1<<24-1)|uint32(h.Flags)<<24)
	n := headerSize
	for _, r := range h.Ranges {
		le.PutUint32(b[n:], uint32(r.Start-h.Ack))
		le.PutUint32(b[n+4:], uint32(r.End-r.Start))
		n += rangeSize
	}
	return n
}

// wellFormed checks a datagram that has a header, leaving out any seal.
func wellFormed(k kind, datagram []byte) bool {
	switch k {
	case kindStream:
		offset := le.Uint64(datagram[offsetAt:])
		return offset%8 == 0 && offset < 1<<63
	case kindAck:
		return len(datagram) <= dataAt+reliable.MaxRanges*rangeSize
	}
	return k.greets()
}

// decodeHeader reads the header of a stream or ack datagram into h, and returns the data that is the stream's.
func decodeHeader(h *reliable.Header, e envelope, body, rest []byte) (data []byte) {
	last := le.Uint32(body[28:])
	*h = reliable.Header{
		Number: e.number, Offset: le.Uint64(body), Ack: le.Uint64(body[8:]), Echo: le.Uint64(body[16:]),
		Window: le.Uint32(body[24:]), Delay: last & (1<<24 - 1), Flags: reliable.Flags(last >> 24), Ranges: h.Ranges[:0],
	}
	if e.kind == kindStream {
		return rest
	}
	for ; len(rest) > 0; rest = rest[rangeSize:] {
		start := h.Ack + uint64(le.Uint32(rest))
		h.Ranges = append(h.Ranges, reliable.Range{Start: start, End: start + uint64(le.Uint32(rest[4:]))})
	}
	return nil
}

// greeting is the header of a hello or a welcome.
type greeting struct {
	clock                 uint64
	address, size, window uint32
	purpose               purpose
	spare                 bool   // it has come from a socket that reads nothing
	spread                uint64 // in the report of a train, nanoseconds from its first hello to its last. size is then what arrived
}

// purpose is why a hello is sent.
type purpose uint8

const (
	toSearch purpose = iota // its sender has no path that works, so the receiver may have none either
	toCheck                 // whether an address answers, or takes a larger size
	toFill                  // a link, as part of a train. It gets no welcome
	toReport                // what came of a train
)

func (g greeting) encode(b []byte) {
	le.PutUint64(b, g.clock)
	le.PutUint32(b[8:], g.address)
	le.PutUint32(b[12:], g.size)
	le.PutUint32(b[16:], g.window)
	le.PutUint32(b[20:], uint32(g.purpose))
	if g.spare {
		b[21] = 1
	}
	le.PutUint64(b[24:], g.spread)
	clear(b[headerSize:])
}

func decodeGreeting(b []byte) greeting {
	return greeting{le.Uint64(b), le.Uint32(b[8:]), le.Uint32(b[12:]), le.Uint32(b[16:]), purpose(b[20]), b[21] != 0, le.Uint64(b[24:])}
}

// follows reports whether b is the next of a's run, if a has so many bytes of data. Both have a header.
func follows(a, b []byte, data int) bool {
	x, y := (*[dataAt]byte)(a), (*[dataAt]byte)(b)
	number := le.Uint64(y[numberAt:])
	return le.Uint64(x[:]) == le.Uint64(y[:]) && le.Uint32(x[senderAt:]) == le.Uint32(y[senderAt:]) &&
		le.Uint64(x[numberAt:])+1 == number && number%epochLength != 0 &&
		le.Uint64(x[offsetAt:])+uint64(data) == le.Uint64(y[offsetAt:]) && [24]byte(x[offsetAt+8:]) == [24]byte(y[offsetAt+8:])
}
