package mesh

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"
)

// A process that dies between the kernel's handshake and the end of the caller's connect resets it.
func TestResetOnTheSureRouteSparesTheOthers(t *testing.T) {
	var routes []netip.AddrPort
	for range 2 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = l.Close() })
		routes = append(routes, addressOf(l.Addr()))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := race(ctx, routes, true, func(conn net.Conn) ([]byte, error) {
		if addressOf(conn.RemoteAddr()) == routes[0] {
			return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNRESET)}
		}
		return io.ReadAll(conn)
	})
	if err == nil || ctx.Err() != nil || unconnected(err) {
		t.Errorf("got %v; want only the reset, from a host that has answered", err)
	}
}
