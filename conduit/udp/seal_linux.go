package udp

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"

	"github.com/gogex/gogex/internal/numeric/simd"
)

const (
	// A key seals 2^epochBits datagrams, the limit that QUIC sets for AES-GCM (RFC 9001, section 6.6).
	epochBits   = 23
	epochLength = 1 << epochBits
)

// secrets derives all that the conduit needs from the job's secret, one way.
type secrets struct{ secret [32]byte }

func (s *secrets) derive(purpose string, length int) []byte {
	key, err := hkdf.Key(sha256.New, s.secret[:], nil, "gogex udp "+purpose, length)
	if err != nil {
		panic(err) // only for an absurd length
	}
	return key
}

// tag returns what marks datagrams for a rank, so that one which reaches another rank or job is foreign there.
func (s *secrets) tag(rank int) uint64 { return le.Uint64(s.derive(fmt.Sprint("tag ", rank), 8)) }

// greetingTag stands in for the tag in a hello or welcome for a rank. Those go to addresses that may prove to be
// strangers', so it is a MAC of this one datagram, and of no use for another.
func (s *secrets) greetingTag(rank int, datagram []byte) uint64 {
	var input [32 + 8 + dataAt - senderAt]byte // of one length, so it cannot be extended
	copy(input[:], s.secret[:])
	le.PutUint64(input[32:], uint64(rank))
	copy(input[40:], datagram[senderAt:])
	sum := sha256.Sum256(input[:])
	return le.Uint64(sum[:])
}

func (s *secrets) cipher(from, to int, epoch uint64) *simd.GCM {
	key, err := simd.NewGCM((*[16]byte)(s.derive(fmt.Sprint("key ", from, to, epoch), 16)))
	if err != nil {
		panic(err) // newEndpoint has made one
	}
	return key
}

// guard has the keys of one direction of one pair. Without encryption they are nil, and datagrams get checksums.
type guard struct {
	secrets  *secrets // nil for checksums
	from, to int
	epoch    uint64       // the highest in use
	keys     [2]*simd.GCM // of it and the one before, by parity
}

func (g *guard) overhead() int {
	if g.secrets == nil {
		return 0
	}
	return simd.TagSize
}

// key returns that for a datagram's number, unless the number is too far from those in use. It changes nothing.
func (g *guard) key(number uint64) (key *simd.GCM, ok bool) {
	switch epoch := number >> epochBits; {
	case g.secrets == nil:
		return nil, true
	case epoch+1 < g.epoch || epoch > g.epoch+1:
		return nil, false
	case epoch <= g.epoch && g.keys[epoch%2] != nil:
		return g.keys[epoch%2], true
	default:
		return g.secrets.cipher(g.from, g.to, epoch), true
	}
}

// keep takes a key into use, once a genuine datagram has had it.
func (g *guard) keep(number uint64, key *simd.GCM) {
	if epoch := number >> epochBits; key != g.keys[epoch%2] {
		g.epoch, g.keys[epoch%2] = max(g.epoch, epoch), key
	}
}

// sealingKey is key and keep for a sender, whose numbers only rise.
func (g *guard) sealingKey(number uint64) *simd.GCM {
	if epoch := number >> epochBits; g.secrets != nil && (epoch != g.epoch || g.keys[epoch%2] == nil) {
		g.keep(number, g.secrets.cipher(g.from, g.to, epoch))
	}
	return g.keys[g.epoch%2]
}

// describe fills in all of a text but its plain side. The nonce is the datagram's number, which its direction never repeats.
func describe(t *simd.Text, datagram []byte) (sealed []byte) {
	t.Header = datagram[checksumAt:dataAt]
	*(*[8]byte)(t.Nonce[:]) = [8]byte(datagram[numberAt:])
	return datagram[dataAt:]
}

// copyWithChecksum covers a datagram from the checksum's own field on, so as to take whole words. A seed is XORed into the
// first four bytes, so using that field as the seed cancels whatever it holds.
func copyWithChecksum(t *simd.Text) uint32 {
	return simd.CopyCRC32C(le.Uint32(t.Header), t.Header, t.Dst, t.Src)
}

// finish protects the datagram in the first n bytes of b, which has room for the overhead, and returns its length.
func (g *guard) finish(b []byte, n int) int {
	texts := [1]simd.Text{{Src: b[dataAt:n]}}
	texts[0].Dst = describe(&texts[0], b[:n+g.overhead()])
	protect(g.sealingKey(le.Uint64(b[numberAt:])), texts[:])
	return n + g.overhead()
}

// protect moves data into datagrams, sealed or with checksums.
func protect(key *simd.GCM, texts []simd.Text) {
	if key != nil {
		key.Seal(texts)
		return
	}
	for i := range texts {
		t := &texts[i]
		le.PutUint32(t.Header, copyWithChecksum(t))
	}
}

// verify moves data out of datagrams, and says which are genuine.
func verify(key *simd.GCM, texts []simd.Text) {
	if key != nil {
		key.Open(texts)
		return
	}
	for i := range texts {
		t := &texts[i]
		t.Genuine = le.Uint32(t.Header) == copyWithChecksum(t)
	}
}
