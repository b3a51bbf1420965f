package gputest

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/mk"
)

// A CaptureMode says which threads may not make unsafe calls during a capture.
type CaptureMode uintptr

// The modes, as both vendors number them.
const (
	Global      CaptureMode = iota // none may
	ThreadLocal                    // the capturing thread may not
	Relaxed                        // all may
)

// A Graph is captured work that is ready to be launched.
type Graph struct {
	driver     *Driver
	executable uintptr
}

// Capture is [Driver.Capture], and ends the test if the capture fails. Close the graph before the kind.
func Capture(t testing.TB, class string, kind *mk.Kind, s *mk.Stream, mode CaptureMode, f func()) *Graph {
	t.Helper()
	d, err := NewDriver(class, kind)
	if err != nil {
		t.Fatal(err)
	}
	g, err := d.Capture(s, mode, f)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// Capture returns the graph of what f enqueues on a stream. It calls f on the thread that began the capture.
func (d *Driver) Capture(s *mk.Stream, mode CaptureMode, f func()) (*Graph, error) {
	graph, err := d.record(s, mode, f)
	if err != nil {
		return nil, err
	}
	g := &Graph{driver: d}
	err = d.Call("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags",
		uintptr(unsafe.Pointer(&g.executable)), graph, 0)
	return g, errors.Join(err, d.Call("cuGraphDestroy", "hipGraphDestroy", graph))
}

func (d *Driver) record(s *mk.Stream, mode CaptureMode, f func()) (graph uintptr, err error) {
	stream, err := d.Handle(s)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.Call("cuStreamBeginCapture_v2", "hipStreamBeginCapture", stream, uintptr(mode)); err != nil {
		return 0, err
	}
	// A capture that outlived a failed test would fail the later ones.
	defer func() {
		err = d.Call("cuStreamEndCapture", "hipStreamEndCapture", stream, uintptr(unsafe.Pointer(&graph)))
	}()
	f()
	return 0, nil
}

// Launch enqueues one replay.
func (g *Graph) Launch(s *mk.Stream) error {
	stream, err := g.driver.Handle(s)
	if err != nil {
		return err
	}
	return g.driver.Call("cuGraphLaunch", "hipGraphLaunch", g.executable, stream)
}

// Close destroys the graph. Replays that are enqueued still run.
func (g *Graph) Close() error {
	return g.driver.Call("cuGraphExecDestroy", "hipGraphExecDestroy", g.executable)
}
