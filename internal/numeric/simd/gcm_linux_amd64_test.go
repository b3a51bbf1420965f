package simd

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/testing/testenv"
)

const (
	tracedVariable = "GOGEX_TEST_TRACED_GCM"
	tracedSecrets  = 4
)

// tracedLengths, of texts and of headers, take every branch of the kernels.
var tracedLengths = []int{0, 45, 64, 200, 599}

// The traced process works in an init function, since only there is it sure to be on its first thread.
func init() {
	if os.Getenv(tracedVariable) == "" {
		return
	}
	r, schedule, key := rand.NewChaCha8([32]byte{4}), new(gcmSchedule), new([16]byte)
	plain, sealed, header, texts := make([]byte, 1024), make([]byte, 1024), make([]byte, 1024), make([]Text, 2)
	for _, l := range gcmLevels() {
		for _, n := range tracedLengths {
			for secret := range tracedSecrets {
				texts[0] = Text{Dst: sealed[:n+TagSize], Src: plain[:n], Header: header[:n]}
				for _, b := range [][]byte{key[:], plain, header, texts[0].Nonce[:]} {
					if copy(b, bytes.Repeat([]byte{byte(-secret)}, len(b))); secret > 1 { // zeros, ones, and then noise
						_, _ = r.Read(b)
					}
				}
				texts[1] = Text{Dst: plain[:n], Src: sealed[:n+TagSize], Header: header[:n], Nonce: texts[0].Nonce}
				runtime.Breakpoint()
				gcmExpand(schedule, key)
				l.seal(schedule, texts[:1])
				l.open(schedule, texts[1:])
				sealed[n+secret*5] ^= 1 // a different byte of the tag each time
				l.open(schedule, texts[1:])
				runtime.Breakpoint()
			}
		}
	}
	os.Exit(0)
}

// A tracee is a process that is stopped at a trap.
type tracee struct {
	t   *testing.T
	pid int
}

func (c tracee) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// until repeats a request until the process traps, and keeps its other signals from it.
func (c tracee) until(request func(pid int) error) (registers unix.PtraceRegs) {
	for status := unix.WaitStatus(0); status.StopSignal() != unix.SIGTRAP; {
		c.must(request(c.pid))
		_, err := unix.Wait4(c.pid, &status, 0, nil)
		if c.must(err); !status.Stopped() {
			c.t.Fatalf("the traced process has ended: %v", status)
		}
	}
	c.must(unix.PtraceGetRegs(c.pid, &registers))
	return registers
}

// trace returns the general registers, flags and instruction pointer after each instruction of the kernels, between two breakpoints.
func (c tracee) trace() (steps []unix.PtraceRegs) {
	const breakpoint = 0xcc
	c.until(func(pid int) error { return unix.PtraceCont(pid, 0) })
	for wasKernel := false; ; {
		r, opcode := c.until(unix.PtraceSingleStep), []byte{0}
		_, err := unix.PtracePeekText(c.pid, uintptr(r.Rip), opcode)
		if c.must(err); opcode[0] == breakpoint {
			c.until(unix.PtraceSingleStep)
			return steps
		}
		kernel := false
		if f := runtime.FuncForPC(uintptr(r.Rip)); f != nil {
			file, _ := f.FileLine(f.Entry())
			kernel = strings.HasSuffix(file, "/gcm_amd64.s")
		}
		if kernel && !wasKernel { // what the caller has left in them is no input
			r.Rax, r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R15 = 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
			r.Eflags &^= 0x8d5 // those of arithmetic
			c.must(unix.PtraceSetRegs(c.pid, &r))
		}
		if wasKernel = kernel; kernel {
			steps = append(steps, r)
		}
	}
}

// Branches follow the flags, and addresses the general registers, since no kernel gathers or scatters.
func TestGCMRunsTheSameWayForEverySecret(t *testing.T) {
	if len(gcmLevels()) == 0 {
		t.Skip("this processor has no VAES, and so runs no kernel")
	}
	runtime.LockOSThread() // only the thread that starts the process may trace it
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), tracedVariable+"=1", "GODEBUG=asyncpreemptoff=1", "GOGC=off"), &unix.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		testenv.Missing(t, "ptrace", err.Error())
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	c := tracee{t, cmd.Process.Pid}
	c.until(func(int) error { return nil })
	for _, l := range gcmLevels() {
		for _, n := range tracedLengths {
			first := c.trace()
			if len(first) < 500 {
				t.Fatalf("%s, %d bytes: only %d instructions were seen", l.name, n, len(first))
			}
			for secret := 1; secret < tracedSecrets; secret++ {
				other := c.trace()
				for i := range first {
					if i >= len(other) || first[i] != other[i] {
						file, line := runtime.FuncForPC(uintptr(first[i].Rip)).FileLine(uintptr(first[i].Rip))
						t.Fatalf("%s, %d bytes: secret %d shows before %s:%d:\n%x\n%x", l.name, n, secret, file, line, first[i], other[min(i, len(other)-1)])
					}
				}
			}
		}
	}
}
