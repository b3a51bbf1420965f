// Package secure authenticates and encrypts a TCP connection whose ends share a key. The ranks' bootstrap uses it
// under launchers other than gexrun, and gexrun uses it to reach its supervisors. It does not import net, which would
// link gexrun to libc.
//
// The handshake is Noise_XNpsk3_25519_AESGCM_SHA256, and then an empty record with which the server proves itself:
//
//	client:  the prologue, in clear | e, 48 bytes
//	server:  e, ee, 48 bytes
//	client:  s, se, psk, 64 bytes
//	server:  an empty record without its length, 16 bytes; zeros refuse the client
//	either:  | length, 2 bytes, big-endian | a Noise transport message | ...
//
// The pattern is chosen because it uses the shared key last, since that key may come from a password. NNpsk0 would
// let an eavesdropper test guesses of it, and NNpsk2 anyone who connects. The client's static key stands for nobody.
//
// Invariants:
//   - The server reads a fixed number of bytes, and sends nothing that depends on the key, until the client has proved it.
//   - A recorded connection cannot be replayed, nor read by someone who learns the key later.
//   - The handshake does not depend on the wire version, so that different versions can tell each other so.
package secure

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/flynn/noise"
)

// PublicSize is the length of a public key.
const PublicSize = 32

const (
	tagSize   = 16
	helloSize = PublicSize + tagSize // the first message, and the second
	proofSize = PublicSize + 2*tagSize
	// maxWritten is well under what a record may hold, as rank 0 may be in a write to every rank at once.
	maxWritten = 16<<10 - 2 - tagSize
)

// The ways in which the other end can fail a check.
var (
	ErrRejected    = errors.New("it does not accept this key")
	ErrStranger    = errors.New("what answers there is not of this job")
	ErrUnsupported = errors.New("it does not know this handshake") // it has sent zeros for its first tag
	ErrAltered     = errors.New("a record was altered on its way")
)

// NewPrivate draws a key for [Agree]. The random source is documented never to fail.
func NewPrivate() *ecdh.PrivateKey {
	key, _ := ecdh.X25519().GenerateKey(rand.Reader)
	return key
}

// Agree returns a shared key for two ends that have no secret, but a trusted way to exchange public keys.
func Agree(own *ecdh.PrivateKey, public []byte) ([]byte, error) {
	other, err := ecdh.X25519().NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	return own.ECDH(other)
}

var static = sync.OnceValue(NewPrivate)

func newHandshake(client bool, prologue, key []byte) (*noise.HandshakeState, error) {
	if len(key) == 0 { // which must not match another end that has none
		key = []byte(rand.Text())
	}
	psk := sha256.Sum256(slices.Concat([]byte("gogex noise psk\x00"), key))
	return noise.NewHandshakeState(noise.Config{
		CipherSuite: noise.NewCipherSuite(noise.DH25519, noise.CipherAESGCM, noise.HashSHA256),
		Pattern:     noise.HandshakeXN, PresharedKey: psk[:], PresharedKeyPlacement: 3,
		Initiator: client, Prologue: prologue,
		StaticKeypair: noise.DHKey{Private: static().Bytes(), Public: static().PublicKey().Bytes()},
	})
}

// Client sends prologue, which the handshake then authenticates, and proves key. The caller sets any deadline.
func Client(raw io.ReadWriter, prologue, key []byte) (*Conn, error) {
	h, err := newHandshake(true, prologue, key)
	if err != nil {
		return nil, err
	}
	c := &Conn{raw: raw}
	hello, _, _, err := h.WriteMessage(slices.Clip(prologue), nil)
	if err == nil {
		hello, err = c.exchange(hello, helloSize)
	}
	if err != nil {
		return nil, err
	} else if [tagSize]byte(hello[PublicSize:]) == [tagSize]byte{} {
		return nil, ErrUnsupported
	} else if _, _, _, err := h.ReadMessage(nil, hello); err != nil {
		return nil, ErrStranger
	}
	var proof []byte
	if proof, c.out, c.in, err = h.WriteMessage(nil, nil); err == nil {
		proof, err = c.exchange(proof, tagSize)
	}
	if err != nil {
		return nil, err
	} else if [tagSize]byte(proof) == [tagSize]byte{} {
		return nil, ErrRejected
	} else if _, err := c.in.Decrypt(nil, nil, proof); err != nil {
		return nil, ErrStranger
	}
	return c, nil
}

// Server answers a client whose prologue the caller has read. With no key it refuses the client, as for a wrong one.
func Server(raw io.ReadWriter, prologue, key []byte) (*Conn, error) {
	h, err := newHandshake(false, prologue, key)
	if err != nil {
		return nil, err
	}
	c := &Conn{raw: raw}
	hello, err := c.read(helloSize)
	if err == nil {
		_, _, _, err = h.ReadMessage(nil, hello)
	}
	if err == nil {
		hello, _, _, err = h.WriteMessage(nil, nil)
	}
	if err != nil {
		return nil, ErrStranger
	}
	proof, err := c.exchange(hello, proofSize)
	if err != nil {
		return nil, err
	}
	if _, c.in, c.out, err = h.ReadMessage(nil, proof); err != nil {
		_, _ = raw.Write(make([]byte, tagSize))
		return nil, ErrRejected
	}
	if proof, err = c.out.Encrypt(nil, nil, nil); err == nil {
		_, err = raw.Write(proof)
	}
	return c, err
}

// Conn is the stream that follows a handshake. One goroutine may read while one writes. It keeps no buffer between
// records, since rank 0 has a connection for every rank.
type Conn struct {
	raw     io.ReadWriter
	in, out *noise.CipherState
	unread  []byte // of the last record
}

func (c *Conn) read(n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(c.raw, b)
	return b, err
}

func (c *Conn) exchange(message []byte, n int) ([]byte, error) {
	if _, err := c.raw.Write(message); err != nil {
		return nil, err
	}
	return c.read(n)
}

func (c *Conn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		record, err := c.read(2)
		if err == nil {
			record, err = c.read(int(binary.BigEndian.Uint16(record)))
		}
		if err != nil {
			return 0, err
		}
		if c.unread, err = c.in.Decrypt(record[:0], nil, record); err != nil {
			return 0, ErrAltered
		}
	}
	n := copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *Conn) Write(p []byte) (n int, err error) {
	var record []byte
	for part := range slices.Chunk(p, maxWritten) {
		record = binary.BigEndian.AppendUint16(record[:0], uint16(len(part)+tagSize))
		if record, err = c.out.Encrypt(record, nil, part); err == nil {
			_, err = c.raw.Write(record)
		}
		if err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
