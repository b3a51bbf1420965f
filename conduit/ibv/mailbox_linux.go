package ibv

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A hello is a datagram that tells a peer the number of this end of their connection. Its fields are little-endian,
// and 16 bytes of their HMAC under the job's key follow.
type hello struct {
	From, To, Queue, Flags uint32
	Epoch, Received        uint32 // see recovery
}

const (
	knowsYou   = 1 << iota // the sender's end is ready to receive
	wantsReply             // the sender is not yet sure of the other
	probing                // only to see whether it arrives; Queue is the place of the sender's port in its offer
)

const (
	helloBytes, signedBytes = 40, 24
	helloRoom               = 128 // with the route header
	helloDepth              = 256
	mailboxBytes            = 2 * helloDepth * helloRoom
)

// mailbox sends and receives the hellos of one port.
type mailbox struct {
	config    *options
	port      port
	key       []byte
	datagrams *verbs.Datagrams
	memory    []byte // for those that arrive, and then for those to send
	memoryKey uint32

	expected int // buffers that the queue holds; only take changes it, and broken

	sending         sync.Mutex
	sent, completed int
	broken          bool // the queue has failed, and has yet to give everything back

	restarts    int // in a row, with neither a hello nor a second between them
	restartedAt time.Duration
}

// maxRestarts tells a queue that always breaks from one whose interface flaps.
const maxRestarts = 16

func sign(key, data []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(data)
	return mac.Sum(nil)
}

// public returns a number that all of the job's ranks agree on, and that tells nothing of its secret.
func (m *mailbox) public(label string) uint32 {
	return binary.LittleEndian.Uint32(sign(m.key, []byte(label)))
}

func (m *mailbox) open(config *options, p port, memory []byte, memoryKey uint32, completions *verbs.Completions) (err error) {
	m.config, m.port, m.memory, m.memoryKey, m.key = config, p, memory, memoryKey, sign(config.Secret[:], []byte("gogex ibv hello"))
	m.datagrams, err = p.device.NewDatagrams(p.Number, p.partition.Index, helloDepth, m.public("queue key"), completions)
	if err != nil {
		return err
	}
	return m.expectAll()
}

func (m *mailbox) expectAll() (err error) {
	for i := 0; i < helloDepth && err == nil; i++ {
		err = m.expect(i)
	}
	return err
}

func (m *mailbox) close() error {
	if m.datagrams == nil {
		return nil
	}
	return m.datagrams.Close()
}

func (m *mailbox) slot(i int) []byte { return m.memory[i*helloRoom:][:helloRoom] }

func (m *mailbox) span(b []byte) verbs.Span {
	return verbs.Span{Addr: uintptr(raw.Data(b)), Length: uint32(len(b)), Key: m.memoryKey}
}

func (m *mailbox) expect(i int) error {
	if err := m.datagrams.Receives.Add(helloInID|uint64(i), m.span(m.slot(i))); err != nil {
		return err
	}
	m.expected++
	return m.datagrams.Receives.Post()
}

func (m *mailbox) address() address {
	p := m.port
	return address{
		Adapter: p.device.Name, Port: p.Number, Kind: p.network(), Speed: p.Speed, Preference: p.preference(),
		LID: p.LID, GID: p.gid.Addr.As16(), NeedsGID: p.NeedsGID, Mailbox: m.datagrams.Number, MTU: p.MTU, Reads: min(p.device.Reads, 16),
	}
}

func (m *mailbox) path(to address) verbs.Path {
	return verbs.Path{
		Port: m.port.Number, GIDIndex: m.port.gid.Index, TrafficClass: m.config.TrafficClass, ServiceLevel: m.config.ServiceLevel,
		LID: to.LID, GID: to.GID, ByGID: to.NeedsGID || m.port.NeedsGID,
	}
}

// send may lose the hello, as the network may.
func (m *mailbox) send(h hello, to address) error {
	way, err := m.datagrams.Resolve(m.path(to))
	if err != nil {
		return err
	}
	m.sending.Lock()
	defer m.sending.Unlock()
	if m.broken || m.sent-m.completed == helloDepth {
		return nil
	}
	data := m.slot(helloDepth + m.sent%helloDepth)[:helloBytes]
	h.From = uint32(m.config.Rank)
	_, _ = binary.Encode(data, binary.LittleEndian, h) // it fits
	copy(data[signedBytes:], sign(m.key, data[:signedBytes]))
	if err = m.datagrams.Send(helloOutID, m.span(data), way, to.Mailbox); err == nil {
		m.sent, m.restarts = m.sent+1, 0
	}
	return err
}

// unresolved reports that RoCE's search for a neighbour went unanswered. The next hello tries again.
func unresolved(err error) bool { return errors.Is(err, syscall.ETIMEDOUT) }

// take handles the completion of a datagram, and reports whether it brought a hello from a rank of the job.
func (m *mailbox) take(done *verbs.Completion) (h hello, arrived bool, err error) {
	i, incoming := int(uint32(done.ID)), done.ID&kindOfID == helloInID
	if incoming {
		m.expected--
	}
	switch {
	case m.broken || done.Status == verbs.Flushed || !incoming && done.Status == verbs.QueueError:
		return h, false, m.mend(incoming)
	case done.Status != verbs.Success && incoming:
		return h, false, m.expect(i) // a stranger's, and too long
	case done.Status != verbs.Success:
		return h, false, done.Err()
	case !incoming:
		m.sending.Lock()
		m.completed++
		m.sending.Unlock()
		return h, false, nil
	}
	data := m.slot(i)[verbs.RouteHeader:][:helloBytes]
	_, _ = binary.Decode(data, binary.LittleEndian, &h) // it is long enough
	arrived = done.Length == verbs.RouteHeader+helloBytes && int(h.To) == m.config.Rank && int(h.From) < m.config.Size &&
		hmac.Equal(data[signedBytes:], sign(m.key, data[:signedBytes])[:helloBytes-signedBytes])
	return h, arrived, m.expect(i)
}

// mend takes the completions of a broken queue, and restarts it after the last. The hellos among them are lost, and so
// repeated. Soft-RoCE breaks it at a send without a route, and in Linux 6.12 also when the interface goes down.
func (m *mailbox) mend(incoming bool) error {
	m.sending.Lock()
	defer m.sending.Unlock()
	if !incoming {
		m.completed++
	}
	if !m.broken {
		m.broken = true
		if err := m.datagrams.Break(); err != nil { // an adapter may have stopped only its sends
			return err
		}
	}
	if m.expected > 0 || m.completed != m.sent {
		return nil
	}
	if clock()-m.restartedAt > time.Second {
		m.restarts = 0
	}
	if m.restarts++; m.restarts > maxRestarts {
		return errors.New("its queue for hellos keeps breaking; see the kernel's log")
	}
	if err := m.datagrams.Restart(); err != nil {
		return err
	}
	m.broken, m.restartedAt = false, clock()
	return m.expectAll()
}
