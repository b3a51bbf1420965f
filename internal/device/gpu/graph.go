package gpu

import (
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/sys/dl"
)

var _ private.Graphs = (*Device)(nil)

// graphs is those for whose end something waits. Each has a user object, which the driver destroys with the graph's last copy
// and replay. No driver thread calls into Go, so the destructor is sem_post, and a goroutine tries the semaphores.
type graphs struct {
	mu     sync.Mutex
	live   map[uint64]*graph // by the capture's id
	poller *time.Timer
}

type graph struct {
	semaphore uintptr // in C's memory, as the graph may outlast the device
	atEnd     []func()
}

const (
	graphsEvery    = 100 * time.Millisecond
	semaphoreBytes = 128 // glibc's sem_t has 32, and musl's at most 128
)

type semaphores struct{ alloc, free, init, post, tryWait dl.Func }

// libc returns nil if a function is missing.
var libc = sync.OnceValue(func() *semaphores {
	c := new(semaphores)
	library, err := dl.Open("libpthread.so.0") // which has the semaphores before glibc 2.34, and needs libc in any
	if err != nil || library.Require(map[string]*dl.Func{
		"malloc": &c.alloc, "free": &c.free, "sem_init": &c.init, "sem_post": &c.post, "sem_trywait": &c.tryWait,
	}) != nil {
		return nil
	}
	return c
})

// AtGraphEnd implements [private.Graphs].
func (d *Device) AtGraphEnd(stream any, fn func()) (spoilt bool) {
	api := d.api
	if !api.CaptureInfo.Found() || !api.UserObjectCreate.Found() || !api.GraphRetainObject.Found() || libc() == nil {
		return false
	}
	var status int32
	var id uint64
	var handle uintptr
	if d.enqueue(api.CaptureInfo, streamOf(stream).handle, uintptr(unsafe.Pointer(&status)), uintptr(unsafe.Pointer(&id)),
		uintptr(unsafe.Pointer(&handle)), 0, 0) != nil {
		return false // the launch that follows reports it
	}
	if status != CaptureActive {
		return true
	}
	all := &d.graphs
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.live[id] == nil {
		g := d.follow(handle)
		if g == nil {
			return false
		}
		if len(all.live) == 0 {
			all.live, all.poller = map[uint64]*graph{}, time.AfterFunc(graphsEvery, all.poll)
		}
		all.live[id] = g
	}
	all.live[id].atEnd = append(all.live[id].atEnd, fn)
	return false
}

// follow gives a graph its user object, or returns nil.
func (d *Device) follow(handle uintptr) *graph {
	c := libc()
	g := &graph{semaphore: c.alloc.Call(semaphoreBytes)}
	var object uintptr
	if g.semaphore == 0 || int32(c.init.Call(g.semaphore, 0, 0)) != 0 ||
		d.call(d.api.UserObjectCreate, uintptr(unsafe.Pointer(&object)), g.semaphore, c.post.Address(), 1, UserObjectNoDestructorSync) != nil {
		c.free.Call(g.semaphore)
		return nil
	}
	if d.call(d.api.GraphRetainObject, handle, object, 1, GraphUserObjectMove) != nil {
		return nil
	}
	return g
}

func (all *graphs) poll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for id, g := range all.live {
		if int32(libc().tryWait.Call(g.semaphore)) == 0 {
			delete(all.live, id)
			libc().free.Call(g.semaphore)
			for _, fn := range slices.Backward(g.atEnd) {
				fn()
			}
		}
	}
	if len(all.live) > 0 {
		all.poller.Reset(graphsEvery)
	}
}

// stop leaves their semaphores to the graphs that the program still has.
func (all *graphs) stop() {
	all.poll()
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.live) > 0 {
		all.live = nil
		all.poller.Stop()
	}
}
