package udp

import "golang.org/x/sys/unix"

// probeShare is the part of a socket's buffer that hellos and welcomes may fill.
const probeShare = 8

// An outlet is the port by which hellos or welcomes leave. Those of one outlet are one flow, so they reach one of the peer's
// sockets, in order.
type outlet struct {
	spare bool   // it is not the rank's own
	port  uint16 // of a spare one; zero before its first use
}

// outletFor returns one for hellos or welcomes of some Cost. Those may wait for a slow link, or for seconds of ARP that nobody
// answers, and count against their socket meanwhile. So they get a spare one, unless the usual socket is nearly empty.
func (s *sockets) outletFor(binding, cost int) outlet {
	queued, _ := unix.IoctlGetInt(s.sender(binding), unix.SIOCOUTQ)
	return outlet{spare: queued+cost > s.sendBuffer/probeShare}
}

// socketFor returns a socket on an outlet's port. If it is a spare one, the caller closes it after one batch.
func (s *sockets) socketFor(binding int, o *outlet) (fd int, spare bool) {
	if !o.spare {
		return s.sender(binding), false
	}
	fd, _, err := s.socket(&s.bindings[binding])
	if err != nil { // the process may have no descriptor left
		return s.sender(binding), false
	}
	if err = s.bind(fd, &s.bindings[binding], o.port); err == nil {
		o.port, err = portOf(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return s.sender(binding), false
	}
	return fd, true
}
