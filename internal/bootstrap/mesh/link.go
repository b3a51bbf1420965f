package mesh

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/sys/serial"
)

// link is an authenticated connection. Sending never blocks.
type link struct {
	conn   net.Conn
	stream io.ReadWriter // frames, which it encrypts onto conn
	closed chan struct{}
	close  func()
	// handle takes each message, and then the error that ends the link. It is called and set under the node's lock.
	handle func(message any, err error)

	queue  serial.Queue[[]byte] // frames; nil ends the stream
	mu     sync.Mutex
	unsent error      // why the first write failed that did
	writer sync.Mutex // held from a write until its error is in unsent
}

func newLink(conn net.Conn, stream io.ReadWriter) *link {
	l := &link{conn: conn, stream: stream, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		_ = conn.Close()
		close(l.closed)
	})
	l.queue.Start(l.write)
	return l
}

func encode(message any) []byte { return codec.Encode(frame.Envelope{Message: message}) }

func (l *link) send(message any) { l.queue.Push(encode(message)) }

// finish ends the stream after what is queued. The other end then closes, and so loses nothing to a reset.
func (l *link) finish() { l.queue.Push(nil) }

func (l *link) write(frames [][]byte) {
	for _, frame := range frames {
		if frame != nil {
			l.writeFrame(frame)
		} else if tcp, ok := l.conn.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	}
}

func (l *link) writeFrame(frame []byte) {
	l.writer.Lock()
	defer l.writer.Unlock()
	_, err := l.stream.Write(frame)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsent = cmp.Or(l.unsent, err)
}

// whyEnded corrects a reader's error. The kernel reports a time-out or a reset only once, and if that was to the writer,
// the reader sees the orderly end that stands for a dead process.
func (l *link) whyEnded(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	_ = l.conn.SetWriteDeadline(time.Now())
	l.writer.Lock()
	defer l.writer.Unlock()
	if _, ok := errors.AsType[syscall.Errno](l.unsent); ok && !errors.Is(l.unsent, syscall.EPIPE) {
		return l.unsent
	}
	return err
}

// received reports whether the other host has acknowledged all that was sent.
func (l *link) received() bool {
	idle := l.queue.Idle() // first, so that unsent covers every write
	l.mu.Lock()
	defer l.mu.Unlock()
	return idle && l.unsent == nil && acknowledged(l.conn)
}

func (l *link) read() (any, error) {
	e, err := codec.Read(l.stream)
	if p, ok := e.Message.(packed); ok {
		e, err = p.unpack()
	}
	return e.Message, err
}

// pump feeds handle until the link ends.
func (l *link) pump(lock sync.Locker) {
	defer l.close()
	for {
		m, err := l.read()
		err = l.whyEnded(err)
		lock.Lock()
		if l.handle != nil {
			l.handle(m, err)
		}
		lock.Unlock()
		if err != nil {
			return
		}
	}
}
