//go:build linux && !gex_portable

package doubles_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
)

const peerVariable = "GOGEX_TEST_PEER"

// startPeer runs the test again in a process that is given a handle, and returns once that has written a byte.
func (r *rig) startPeer(handle gpu.IPCHandle) *exec.Cmd {
	text, err := json.Marshal(handle.Words)
	peer := exec.CommandContext(r.Context(), os.Args[0], os.Args[1]) // which is -test.run
	peer.Env = append(os.Environ(), peerVariable+"="+string(text))
	_, inErr := peer.StdinPipe()
	out, outErr := peer.StdoutPipe()
	if err := errors.Join(err, inErr, outErr, peer.Start()); err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { _ = peer.Wait() })
	first := make([]byte, 1)
	if _, err := out.Read(first); err != nil || first[0] != '!' {
		r.Fatalf("the peer has failed: %v", err)
	}
	return peer
}

// asPeer reports whether this process is from startPeer. If so it has called f, and waited to be killed.
func (r *rig) asPeer(f func(gpu.IPCHandle)) bool {
	var handle gpu.IPCHandle
	if json.Unmarshal([]byte(os.Getenv(peerVariable)), &handle.Words) != nil {
		return false
	}
	if f(handle); !r.Failed() {
		_, _ = os.Stdout.WriteString("!")
		_, _ = os.Stdin.Read(make([]byte, 1))
	}
	return true
}

func (r *rig) export() (handle gpu.IPCHandle) {
	r.call("cuIpcGetMemHandle", uintptr(unsafe.Pointer(&handle)), r.create("cuMemAlloc_v2", 8))
	return handle
}

func (r *rig) open(handle gpu.IPCHandle) (address uintptr) {
	var open func(*uintptr, gpu.IPCHandle, uint32) int32
	r.library.Find(r.name("cuIpcOpenMemHandle_v2")).Bind(&open)
	if code := open(&address, handle, 1); code != 0 {
		r.Errorf("opening a handle gives %d", code)
	}
	return address
}

func TestIPCTakesTheContextsLock(t *testing.T) {
	eachGPU(t, func(r *rig) {
		if !r.asPeer(func(handle gpu.IPCHandle) {
			var address uintptr
			r.wantLock("cuIpcOpenMemHandle_v2", func() { address = r.open(handle) })
			r.wantLock("cuIpcCloseMemHandle", func() { r.call("cuIpcCloseMemHandle", address) })
		}) {
			r.startPeer(r.export())
		}
	})
}

// spin starts a kernel that never ends.
func (r *rig) spin() {
	stream := r.stream()
	r.call("gogex_double_spin", stream)
	r.want(notReady, "cuStreamQuery", stream)
	r.want(notReady, "cuStreamQuery", stream) // the second has run it
}

func TestProcessesTakeTurnsOnADevice(t *testing.T) {
	eachGPU(t, func(r *rig) {
		if r.asPeer(func(handle gpu.IPCHandle) {
			if handle.Words[0] != 0 {
				r.open(handle)
			}
			r.spin()
		}) {
			return
		}
		handle, function, stream := r.export(), r.function(r.loadModule()), r.stream()
		run := func() {
			r.launch(function, stream)
			r.call("cuStreamSynchronize", stream)
		}
		r.startPeer(gpu.IPCHandle{}) // of another job
		run()

		peer := r.startPeer(handle)
		r.write(stream, r.word(), 1)
		r.call("cuStreamSynchronize", stream)
		done := r.startBlocked("cuStreamSynchronize", run)
		if err := peer.Process.Kill(); err != nil {
			r.Fatal(err)
		}
		<-done
	})
}
