package mesh

import (
	"bytes"
	"net"
	"sync"

	"github.com/gogex/gogex/internal/boot"
	"github.com/gogex/gogex/internal/seal"
)

// After the handshake each record holds one frame of package boot.
const maxRecord = boot.MaxFrame + 64

// The messages that only this package uses. A caller's first is one of the three questions; Session counts its joins.
const (
	kindArrive = boot.KindLauncher + iota // to rank 0: admit this rank, whose arrival is in Data
	kindAttach                            // to the rank that should be the next hub
	kindProbe                             // from a hub to a rank that it misses
	kindLater                             // ask again; Text says why
	kindAdmitted
	kindDenied // the join has failed because of Text; Code is 1 if rank Peer is to blame
	kindStart  // every rank has arrived; Data is a start
	kindGiveUp // to rank 0: this rank waits no longer for the start, because of Text
	kindLeft   // Peer has left in order
)

// link is an authenticated connection. Sending never blocks.
type link struct {
	conn    net.Conn
	out, in *seal.Stream
	closed  chan struct{}
	close   func()
	// handle takes each message, and then the error that ends the link. It is called and set under the node's lock.
	handle func(*boot.Message, error)

	mu      sync.Mutex
	queue   [][]byte // frames; nil ends the stream
	writing bool
}

func newLink(conn net.Conn, out, in *seal.Stream) *link {
	l := &link{conn: conn, out: out, in: in, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		_ = conn.Close()
		close(l.closed)
	})
	return l
}

func (l *link) send(m *boot.Message) { l.sendFrame(m.Frame()) }

// finish ends the stream after what is queued. The other end then closes, and so loses nothing to a reset.
func (l *link) finish() { l.sendFrame(nil) }

func (l *link) sendFrame(frame []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, frame)
	if !l.writing {
		l.writing = true
		go l.write()
	}
}

func (l *link) write() {
	for {
		l.mu.Lock()
		frames := l.queue
		l.queue, l.writing = nil, len(frames) > 0
		l.mu.Unlock()
		if len(frames) == 0 {
			return
		}
		for _, frame := range frames {
			if frame != nil {
				_, _ = l.conn.Write(l.out.Append(nil, frame)) // the reader reports a broken link
			} else if tcp, ok := l.conn.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
		}
	}
}

func (l *link) read() (*boot.Message, error) {
	frame, err := l.in.Read(l.conn, nil, maxRecord)
	if err != nil {
		return nil, err
	}
	return boot.ReadFrame(bytes.NewReader(frame))
}

// pump feeds handle until the link ends.
func (l *link) pump(lock sync.Locker) {
	defer l.close()
	for {
		m, err := l.read()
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
