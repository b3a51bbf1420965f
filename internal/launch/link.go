package launch

import (
	"bufio"
	"sync"

	"github.com/gogex/gogex/internal/boot"
)

// link is the launcher's connection to one agent.
type link struct {
	host
	*connection
	finished bool // the agent has said so
	gone     bool

	mu     sync.Mutex
	queued []byte
	wake   chan struct{}
}

// event is a message from an agent, or the error that ended its connection.
type event struct {
	from *link
	*boot.Message
	err error
}

func newLink(h host, conn *connection, events chan<- event) *link {
	l := &link{host: h, connection: conn, wake: make(chan struct{}, 1)}
	go l.write()
	go func() {
		in := bufio.NewReaderSize(conn.out, chunkSize)
		for {
			m, err := boot.ReadFrame(in)
			events <- event{l, m, err}
			if err != nil {
				return
			}
		}
	}()
	return l
}

// send queues a message, and never blocks. Any goroutine may call it.
func (l *link) send(m *boot.Message) {
	frame := m.Frame()
	l.mu.Lock()
	l.queued = append(l.queued, frame...)
	l.mu.Unlock()
	poke(l.wake)
}

func (l *link) write() {
	for range l.wake {
		l.mu.Lock()
		frames := l.queued
		l.queued = nil
		l.mu.Unlock()
		_, _ = l.in.Write(frames) // the reader reports an agent that is gone
	}
}

func (l *link) has(rank int) bool { return rank >= l.first && rank < l.first+l.count }
