package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A dispenser gives any number of descriptors to whoever has one, which is all that a handle carries. That one is a
// socket, over which an asker sends a socket of its own. There it gets a packet for each chunk: the descriptor, and the
// size as 8 bytes in little-endian order.
//
// pidfd_getfd would need the right to trace the exporter, which Yama and containers deny to its siblings.
type dispenser struct {
	chunks   []sharedChunk
	requests *os.File

	askers   sync.Map      // of *os.File
	accepted chan struct{} // closed when no more askers can come
	serving  sync.WaitGroup
}

// dispenserPatience is how long an asker waits for one packet, as from a process that is stopped.
const dispenserPatience = 30 * time.Second

// newDispenser takes over the descriptors if it succeeds. The caller closes the door.
func newDispenser(chunks []sharedChunk) (_ *dispenser, door *os.File, err error) {
	requests, door, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	d := &dispenser{chunks: chunks, requests: requests, accepted: make(chan struct{})}
	go d.accept()
	return d, door, nil
}

func (d *dispenser) accept() {
	defer close(d.accepted)
	for {
		switch socket, _, err := receiveDescriptor(d.requests); {
		case err == nil:
			asker := os.NewFile(uintptr(socket), "asker for mapped memory")
			d.askers.Store(asker, nil)
			d.serving.Go(func() { d.serve(asker) })
		case !errors.Is(err, errNoDescriptor):
			return
		}
	}
}

// serve leaves a failure to the asker, who sees the socket close.
func (d *dispenser) serve(asker *os.File) {
	for _, c := range d.chunks {
		if sendDescriptor(asker, c.descriptor, c.bytes) != nil {
			break
		}
	}
	d.askers.Delete(asker)
	_ = asker.Close()
}

func (d *dispenser) close() error {
	err := d.requests.Close()
	<-d.accepted
	for asker := range d.askers.Range {
		_ = asker.(*os.File).SetDeadline(time.Unix(1, 0)) // it may have been closed
	}
	d.serving.Wait()
	closeChunks(d.chunks)
	return err
}

// collectChunks asks a dispenser for chunks that have total bytes. Each descriptor is open only during its use.
func collectChunks(door *os.File, total uint64, use func(sharedChunk) error) error {
	answers, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer func() { _ = answers.Close() }()
	err = control(theirs, func(socket int) error { return sendDescriptor(door, socket, 0) })
	if err = errors.Join(err, theirs.Close()); err != nil {
		return fmt.Errorf("asking the owner for its mapped memory: %w", err)
	}
	for total > 0 {
		_ = answers.SetDeadline(time.Now().Add(dispenserPatience)) // a socket has deadlines
		descriptor, bytes, err := receiveDescriptor(answers)
		if err != nil {
			return fmt.Errorf("receiving the owner's mapped memory: %w", err)
		}
		if bytes == 0 || bytes > total {
			err = fmt.Errorf("the owner sent a chunk of %d bytes when %d were left", bytes, total)
		} else {
			err = use(sharedChunk{descriptor, bytes})
		}
		if err = errors.Join(err, unix.Close(descriptor)); err != nil {
			return err
		}
		total -= bytes
	}
	return nil
}

func socketPair() (a, b *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	const name = "socket for mapped memory"
	return os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name), nil
}

// control lends f's descriptor without Fd, which may make it block for every process that has it.
func control(f *os.File, use func(descriptor int) error) (err error) {
	conn, connErr := f.SyscallConn()
	if connErr == nil {
		connErr = conn.Control(func(descriptor uintptr) { err = use(int(descriptor)) })
	}
	return errors.Join(connErr, err)
}

func sendDescriptor(socket *os.File, descriptor int, word uint64) (err error) {
	packet, rights := binary.LittleEndian.AppendUint64(nil, word), unix.UnixRights(descriptor)
	conn, connErr := socket.SyscallConn()
	if connErr == nil {
		connErr = conn.Write(func(fd uintptr) bool {
			err = unix.Sendmsg(int(fd), packet, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
			return !errors.Is(err, unix.EAGAIN)
		})
	}
	return errors.Join(connErr, os.NewSyscallError("sendmsg", err))
}

var errNoDescriptor = errors.New("a packet came without its descriptor: raise ulimit -n")

func receiveDescriptor(socket *os.File) (descriptor int, word uint64, err error) {
	var packet [8]byte
	var n, rightsBytes int
	rights := make([]byte, unix.CmsgSpace(4))
	conn, connErr := socket.SyscallConn()
	if connErr == nil {
		connErr = conn.Read(func(fd uintptr) bool {
			// Linux may report the end while a packet that came just before it is queued, so only a second end is believed.
			for range 2 {
				if n, rightsBytes, _, _, err = unix.Recvmsg(int(fd), packet[:], rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT); n != 0 {
					break
				}
			}
			return !errors.Is(err, unix.EAGAIN)
		})
	}
	switch {
	case connErr != nil:
		return 0, 0, connErr
	case err != nil:
		return 0, 0, os.NewSyscallError("recvmsg", err)
	case n == 0:
		return 0, 0, io.ErrUnexpectedEOF
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsBytes]); len(messages) == 1 {
		if descriptors, _ := unix.ParseUnixRights(&messages[0]); len(descriptors) == 1 {
			return descriptors[0], binary.LittleEndian.Uint64(packet[:]), nil
		}
	}
	return 0, 0, errNoDescriptor
}
