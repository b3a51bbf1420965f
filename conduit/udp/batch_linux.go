package udp

import (
	"errors"
	"structs"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The limits of one send with GSO: the bytes that fit one IP packet of either family, and older kernels'
// UDP_MAX_SEGMENTS.
const (
	maxBatch    = 65535 - 48
	maxSegments = 64
)

// errFull says that the socket has no room now. What it did not take is still in the batch.
var errFull error = unix.EAGAIN

// batch is datagrams for one address, end to end. All but the last are as long as the first.
type batch struct {
	bytes         []byte
	length, count int
	stride        int
	done          int          // datagrams sent
	users         atomic.Int32 // besides the first; all must release it

	// If the batch has the only copy of its data:
	holds reliable.Range
	key   *simd.GCM
	next  *batch // in its peer's list

	to       socketAddress
	control  segmentControl
	vectors  [maxSegments]unix.Iovec
	messages [maxSegments]multiMessage
}

// multiMessage is struct mmsghdr.
type multiMessage struct {
	_ structs.HostLayout
	unix.Msghdr
	_ uint64 // the length sent, and padding
}

var batches = sync.Pool{New: func() any { return &batch{bytes: datagramSpace(maxBatch)} }}

// datagramSpace returns n bytes, in which the first datagram's data begins a cache line. At the usual MTU, all do.
func datagramSpace(n int) []byte {
	return raw.Aligned(raw.CacheLine - dataAt + n)[raw.CacheLine-dataAt:]
}

func newBatch() *batch {
	b, _ := batches.Get().(*batch)
	b.length, b.count, b.done, b.holds, b.key, b.next = 0, 0, 0, reliable.Range{}, nil, nil
	if b.users.Load() != 0 {
		b.users.Store(0)
	}
	return b
}

func (b *batch) release() {
	if b.users.Load() == 0 || b.users.Add(-1) < 0 {
		batches.Put(b)
	}
}

// data returns the room for the next datagram.
func (b *batch) data() []byte { return b.bytes[b.length:] }

// datagram returns the one at an index.
func (b *batch) datagram(i int) []byte { return b.bytes[i*b.stride : min((i+1)*b.stride, b.length)] }

// perBatch returns how many datagrams of a size a batch has room for.
func perBatch(size int) int { return min(maxSegments, maxBatch/size) }

// add counts the datagram that has been written to data.
func (b *batch) add(size int) {
	if b.count == 0 {
		b.stride = size
	}
	b.length += size
	b.count++
}

func (b *batch) describe(i, from, to int) *unix.Msghdr {
	b.vectors[i] = unix.Iovec{Base: &b.bytes[from], Len: uint64(to - from)}
	b.messages[i].Msghdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&b.to.raw)), Namelen: b.to.length, Iov: &b.vectors[i], Iovlen: 1}
	return &b.messages[i].Msghdr
}

// send sends a batch.
func (s *sockets) send(b *batch, r *route) error {
	return s.sendBy(s.sender(r.binding), b, r)
}

// sendBy makes only calls that cannot block, so they bypass Go's scheduler.
func (s *sockets) sendBy(socket int, b *batch, r *route) error {
	b.to = r.to
	fd := uintptr(socket)
	if b.count == 1 {
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&b.bytes[0])), uintptr(b.length), 0,
			uintptr(unsafe.Pointer(&b.to.raw)), uintptr(b.to.length))
		return asError(errno)
	}
	if b.done > 0 || !s.gso.Load() {
		return b.sendSingly(fd)
	}
	message := b.describe(0, 0, b.length)
	b.control = segmentControl{
		header: unix.Cmsghdr{Len: uint64(unix.CmsgLen(2)), Level: unix.IPPROTO_UDP, Type: unix.UDP_SEGMENT},
		size:   uint64(b.stride),
	}
	message.Control, message.Controllen = (*byte)(unsafe.Pointer(&b.control)), uint64(unsafe.Sizeof(b.control))
	_, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(message)), 0)
	if errno != unix.EIO && errno != unix.EINVAL && errno != unix.EOPNOTSUPP {
		return asError(errno)
	}
	// The device refuses GSO, or the datagrams are too long for it. If they go singly, it was the former.
	err := b.sendSingly(fd)
	if err == nil || errors.Is(err, errFull) {
		s.gso.Store(false)
	}
	return err
}

func (b *batch) sendSingly(fd uintptr) error {
	for i := b.done; i < b.count; i++ {
		b.describe(i, i*b.stride, min((i+1)*b.stride, b.length))
	}
	for b.done < b.count {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&b.messages[b.done])), uintptr(b.count-b.done), 0, 0, 0)
		if errno != 0 {
			return errno
		}
		b.done += int(n)
	}
	return nil
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
