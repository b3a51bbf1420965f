package launch

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

const (
	saltSize   = 16
	lengthSize = 4
)

var errNotSealed = errors.New("what came over the connection was not sealed with its key")

// sealed is a TCP connection between the launcher and a keeper, which share a key. Each end sends a random salt, and
// then records, of which the first is empty and proves that it has the key:
//
//	| length, 4 bytes, big-endian | at most chunkSize bytes under AES-256-GCM, with the record's number as nonce |
//
// Each direction has its own key, made from the shared one and both salts. One goroutine may read and one may write.
type sealed struct {
	socket    *os.File
	from      *bufio.Reader
	in, out   direction
	unclaimed []byte // of the last record
}

type direction struct {
	cipher.AEAD
	count uint64
	buf   []byte
}

func (d *direction) nonce() []byte {
	d.count++
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), d.count)
}

// seal exchanges the salts. The keeper then calls prove and verify, and the launcher verify and prove.
func seal(socket *os.File, key string, launcher bool) (*sealed, error) {
	s := &sealed{socket: socket, from: bufio.NewReader(socket)}
	var ours, theirs [saltSize]byte
	_, _ = rand.Read(ours[:])
	if _, err := socket.Write(ours[:]); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(s.from, theirs[:]); err != nil {
		return nil, err
	}
	down, up, salt := &s.out, &s.in, append(ours[:], theirs[:]...)
	if !launcher {
		down, up, salt = up, down, append(theirs[:], ours[:]...)
	}
	for name, d := range map[string]*direction{"gexrun to keeper": down, "keeper to gexrun": up} {
		secret, err := hkdf.Key(sha256.New, []byte(key), salt, name, 32)
		if err != nil {
			return nil, err
		}
		block, err := aes.NewCipher(secret)
		if err != nil {
			return nil, err
		}
		if d.AEAD, err = cipher.NewGCM(block); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sealed) prove() error  { return s.writeRecord(nil) }
func (s *sealed) verify() error { return s.readRecord(0) }

func (s *sealed) writeRecord(data []byte) error {
	s.out.buf = binary.BigEndian.AppendUint32(s.out.buf[:0], uint32(len(data)))
	s.out.buf = s.out.Seal(s.out.buf, s.out.nonce(), data, nil)
	_, err := s.socket.Write(s.out.buf)
	return err
}

func (s *sealed) readRecord(limit uint32) error {
	var length [lengthSize]byte
	if _, err := io.ReadFull(s.from, length[:]); err != nil {
		return err
	}
	n := binary.BigEndian.Uint32(length[:])
	if n > limit {
		return errNotSealed
	}
	s.in.buf = append(s.in.buf[:0], make([]byte, int(n)+s.in.Overhead())...)
	_, err := io.ReadFull(s.from, s.in.buf)
	if err != nil {
		return err
	}
	if s.unclaimed, err = s.in.Open(s.in.buf[:0], s.in.nonce(), s.in.buf, nil); err != nil {
		return errNotSealed
	}
	return nil
}

// await returns once there is something to read.
func (s *sealed) await() error {
	for len(s.unclaimed) == 0 {
		if err := s.readRecord(chunkSize); err != nil {
			return err
		}
	}
	return nil
}

func (s *sealed) Read(p []byte) (int, error) {
	if err := s.await(); err != nil {
		return 0, err
	}
	n := copy(p, s.unclaimed)
	s.unclaimed = s.unclaimed[n:]
	return n, nil
}

func (s *sealed) Write(p []byte) (n int, err error) {
	for n < len(p) {
		part := p[n:min(len(p), n+chunkSize)]
		if err := s.writeRecord(part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (s *sealed) Close() error { return s.socket.Close() }
