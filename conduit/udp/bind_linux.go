package udp

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// portTries is how many of the kernel's ports are tried, if another program has them on some address.
const portTries = 16

// openSockets opens about count sockets, and at least one for each binding.
func openSockets(config options, addresses []hostAddress, count int) (*sockets, error) {
	s := &sockets{family: unix.AF_INET, doorbell: -1, bindings: []hostAddress{{virtual: true}}}
	if slices.ContainsFunc(addresses, func(a hostAddress) bool { return a.Prefix.Addr().Is6() }) {
		if fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
			s.family = unix.AF_INET6
			_ = unix.Close(fd)
		}
	}
	if addresses = s.usable(addresses); len(addresses) == 0 {
		return nil, errors.New("this host has only IPv6 addresses, and IPv6 is turned off")
	}
	if config.Interfaces != "" {
		s.bindings = addresses
	}
	if err := s.open(config, min(count, maxAddresses/len(s.bindings))); err != nil {
		return nil, errors.Join(err, s.close())
	}
	for _, fd := range s.fds {
		s.looking = append(s.looking, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	s.waiting = append(slices.Clone(s.looking), unix.PollFd{Fd: int32(s.doorbell), Events: unix.POLLIN})
	return s, nil
}

func (s *sockets) open(config options, each int) (err error) {
	if s.doorbell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	first, ports := config.FirstPort, config.LastPort-config.FirstPort+1
	start, tries := rand.IntN(ports), ports
	if first == 0 {
		tries = portTries
	}
	for i := range tries {
		if err = s.openOn(config, first+(start+i)%ports, each); !errors.Is(err, unix.EADDRINUSE) {
			return err
		}
		for _, fd := range s.fds {
			_ = unix.Close(fd)
		}
		s.fds = nil
	}
	if first != 0 {
		return fmt.Errorf("binding a port from %d to %d (GEX_UDP_PORTS), of which each rank of a host needs one: %w", first, config.LastPort, err)
	}
	return err
}

// openOn opens all the sockets on one port, which the kernel picks if it is zero.
func (s *sockets) openOn(config options, port, each int) error {
	s.port = uint16(port)
	for i := range each * len(s.bindings) {
		binding := &s.bindings[i/each]
		fd, fragment, err := s.socket(binding)
		if err != nil {
			return err
		}
		s.fds, s.fragment = append(s.fds, fd), s.fragment || fragment
		if err := s.configure(fd, config); err != nil {
			return err
		}
		// The first is bound before it may share, or the kernel could give it a port that another rank shares.
		if i%each == 0 {
			if err = s.bind(fd, binding, s.port); err == nil && each > 1 {
				err = sharePort(fd)
			}
		} else if err = sharePort(fd); err == nil {
			err = s.bind(fd, binding, s.port)
		}
		if err == nil && s.port == 0 {
			s.port, err = portOf(fd)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// socket returns one that is tied to a binding's interface, and says whether the kernel insists on fragmenting, as gVisor's does.
func (s *sockets) socket(binding *hostAddress) (fd int, fragment bool, err error) {
	if fd, err = unix.Socket(s.family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return -1, false, os.NewSyscallError("socket", err)
	}
	// Never fragment, and ignore ICMP's claims: hellos find the size.
	fragment = !takes(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	if s.family == unix.AF_INET6 {
		fragment = !takes(fd, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE) || fragment
		err = os.NewSyscallError("setting IPV6_V6ONLY", unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0))
	}
	if err == nil && !binding.virtual {
		err = tie(fd, binding)
	}
	if err != nil {
		return -1, false, errors.Join(err, unix.Close(fd))
	}
	return fd, fragment, nil
}

// takes sets an option, and reports whether it then has that value. gVisor refuses some options, and ignores others.
func takes(fd, level, option, value int) bool {
	if unix.SetsockoptInt(fd, level, option, value) != nil {
		return false
	}
	got, err := unix.GetsockoptInt(fd, level, option)
	return err == nil && got == value
}

// tie makes datagrams leave only by an interface. They are also heard only there, if no other may answer ARP for it and the
// kernel lets this user say so, as it does from Linux 5.7.
func tie(fd int, to *hostAddress) error {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) // a new IPv6 address is not yet this host's for a moment
	if !to.shared && unix.BindToDevice(fd, to.name) == nil {
		return nil
	}
	level, option := unix.IPPROTO_IP, unix.IP_UNICAST_IF
	if to.Prefix.Addr().Is6() {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_UNICAST_IF
	}
	if err := unix.SetsockoptInt(fd, level, option, int(bits.ReverseBytes32(uint32(to.Index)))); err != nil {
		return fmt.Errorf("sending by %s alone (GEX_UDP_INTERFACE): %w", to.name, err)
	}
	return nil
}

func (s *sockets) configure(fd int, config options) (err error) {
	for _, option := range []int{unix.SO_RCVBUF, unix.SO_SNDBUF} {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, config.SocketBuffer); err != nil {
			return os.NewSyscallError("setting a socket's buffer", err)
		}
	}
	if !config.NoOffload {
		// A kernel without these works, one datagram at a time.
		s.gso.Store(takes(fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0))
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1)
	}
	if s.buffer, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF); err == nil {
		s.sendBuffer, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	}
	return os.NewSyscallError("getsockopt", err)
}

func (s *sockets) bind(fd int, binding *hostAddress, port uint16) error {
	local := binding.Prefix.Addr()
	if s.family == unix.AF_INET6 {
		return os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrInet6{Port: int(port), Addr: local.As16()}))
	}
	name := &unix.SockaddrInet4{Port: int(port)}
	if local.Is4() {
		name.Addr = local.As4()
	}
	return os.NewSyscallError("bind", unix.Bind(fd, name))
}

func portOf(fd int) (port uint16, err error) {
	name, err := unix.Getsockname(fd)
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		port = uint16(name.Port)
	case *unix.SockaddrInet6:
		port = uint16(name.Port)
	}
	return port, os.NewSyscallError("getsockname", err)
}

// sharePort must not set SO_REUSEADDR too, which would let other users bind the port and take the job's datagrams.
func sharePort(fd int) error {
	return os.NewSyscallError("sharing a port between sockets", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
}
