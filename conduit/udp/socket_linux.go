package udp

import (
	"errors"
	"net/netip"
	"slices"
	"structs"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sockets is those that share a rank's port. They stay out of Go's netpoller, which would wake a thread for
// every datagram. There are several because stock Linux caps each one's buffer at 208 KiB.
type sockets struct {
	family     int
	bindings   []hostAddress // what GEX_UDP_INTERFACE names, or else only the wildcard
	fds        []int         // as many for each binding, the first of which sends
	fragment   bool          // the kernel may, so hellos cannot find a path's MTU
	port       uint16
	buffer     int // of each, as the kernel counts it
	sendBuffer int // likewise
	gso        atomic.Bool
	doorbell   int // an eventfd that ends a wait

	timing sync.Once

	waiting []unix.PollFd // the sockets and the doorbell; for wait

	// For Poll.
	looking []unix.PollFd
	source  route         // back to the last receive
	last    int           // its socket
	arrived time.Duration // its time; zero until that is asked for
	message unix.Msghdr
	vector  unix.Iovec
	control segmentControl
}

// A route is the way from one of a rank's bindings to an address.
type route struct {
	binding int
	to      socketAddress
}

// socketAddress has room for either family's.
type socketAddress struct {
	raw    unix.RawSockaddrInet6
	length uint32
}

// segmentControl is the control message that gives the size of a batch's datagrams: UDP_SEGMENT takes 16 bits and
// UDP_GRO gives 32.
type segmentControl struct {
	_      structs.HostLayout
	header unix.Cmsghdr
	size   uint64
}

// usable returns those of the addresses on which the sockets can receive.
func (s *sockets) usable(addresses []hostAddress) []hostAddress {
	return slices.DeleteFunc(slices.Clone(addresses), func(a hostAddress) bool { return s.family == unix.AF_INET && a.Prefix.Addr().Is6() })
}

func (s *sockets) perBinding() int { return len(s.fds) / len(s.bindings) }

// sender returns the socket by which a binding's data leaves.
func (s *sockets) sender(binding int) int { return s.fds[binding*s.perBinding()] }

// awaitRoom blocks until that socket has room, or for a millisecond.
func (s *sockets) awaitRoom(binding int) {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.sender(binding)), Events: unix.POLLOUT}}, 1) // the caller just tries again
}

// keepTimes has the kernel note when each datagram arrives, which it does once it has been asked for such a time.
func (s *sockets) keepTimes() {
	s.timing.Do(func() {
		for _, fd := range s.fds {
			arrivalTime(fd)
		}
	})
}

// arrivedAt returns when the datagrams of the last receive reached this host, on the wall clock.
func (s *sockets) arrivedAt() time.Duration {
	if s.arrived == 0 {
		s.arrived = arrivalTime(s.fds[s.last])
	}
	return s.arrived
}

func arrivalTime(fd int) time.Duration {
	var at unix.Timespec
	if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCGSTAMPNS, uintptr(unsafe.Pointer(&at))); errno != 0 {
		return time.Duration(time.Now().UnixNano())
	}
	return time.Duration(at.Nano())
}

func networkOrder(port uint16) uint16 { return port<<8 | port>>8 }

func (s *sockets) address(to netip.AddrPort) (a socketAddress) {
	port := networkOrder(to.Port())
	if s.family == unix.AF_INET6 || to.Addr().Is6() {
		a.raw, a.length = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: to.Addr().As16()}, unix.SizeofSockaddrInet6
		return a
	}
	*(*unix.RawSockaddrInet4)(unsafe.Pointer(&a.raw)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: to.Addr().As4()}
	a.length = unix.SizeofSockaddrInet4
	return a
}

// receive reads a datagram, or several that the kernel has joined, each but the last of them stride long.
func (s *sockets) receive(index int, buffer []byte) (n, stride int, ok bool) {
	s.vector = unix.Iovec{Base: &buffer[0], Len: uint64(len(buffer))}
	s.message = unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&s.source.to.raw)), Namelen: unix.SizeofSockaddrInet6, Iov: &s.vector, Iovlen: 1,
		Control: (*byte)(unsafe.Pointer(&s.control)), Controllen: uint64(unsafe.Sizeof(s.control)),
	}
	r, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(s.fds[index]), uintptr(unsafe.Pointer(&s.message)), 0)
	if errno != 0 {
		return 0, 0, false
	}
	s.last, s.arrived = index, 0
	s.source.binding, s.source.to.length = index/s.perBinding(), s.message.Namelen
	if s.message.Controllen > 0 && s.control.header.Level == unix.IPPROTO_UDP && s.control.header.Type == unix.UDP_GRO {
		return int(r), int(uint32(s.control.size)), true
	}
	return int(r), int(r), true
}

// readySockets returns a bit for each socket that has a datagram.
func (s *sockets) readySockets() uint32 {
	rawPoll(s.looking, unix.Timespec{})
	return readyBits(s.looking)
}

// rawPoll is ppoll without a word to Go's scheduler. After an error the events are stale, which costs only a read.
func rawPoll(fds []unix.PollFd, timeout unix.Timespec) {
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)),
		uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}

// wait is readySockets, but blocks until there is one, the time is up, or interrupt has been called. With hold, the
// goroutine keeps its P.
func (s *sockets) wait(limit time.Duration, hold bool) uint32 {
	if timeout := unix.NsecToTimespec(int64(limit)); hold {
		rawPoll(s.waiting, timeout)
	} else {
		_, _ = unix.Ppoll(s.waiting, &timeout, nil) // as for rawPoll
	}
	if s.waiting[len(s.fds)].Revents != 0 {
		var count uint64
		_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(s.doorbell), uintptr(unsafe.Pointer(&count)), 8) // only to empty it
	}
	return readyBits(s.waiting[:len(s.fds)])
}

func readyBits(polled []unix.PollFd) (bits uint32) {
	for i := range polled {
		if polled[i].Revents != 0 {
			bits |= 1 << i
		}
	}
	return bits
}

func (s *sockets) interrupt() {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(s.doorbell), uintptr(unsafe.Pointer(&one)), 8) // fails only if already rung 2^64 times
}

func (s *sockets) close() (err error) {
	for _, fd := range append(s.fds, s.doorbell) {
		if fd >= 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}
