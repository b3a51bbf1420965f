package comm

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A workspace is what one Comm at a time needs on a device. Its segment has the layout of package fused, if its group maps
// it, and then a few bytes for trials.
type workspace struct {
	pool  *pool
	group int
	addr  rma.Addr
	buf   memkind.Buf

	// These are for the kernel.
	pinned memkind.Buf // a fused.Control for each order
	span   mk.Span     // of pinned
}

const scratchBytes = 8

// A pool is the workspaces that the Comms of one client and kind share. Freeing one may wait for a stream that another
// Comm holds, so they pass from Comm to Comm until the last closes.
type pool struct {
	table *rma.SegmentTable

	mu     sync.Mutex
	busy   map[*workspace]*Comm
	idle   []*workspace
	spoilt []*workspace // kernels of a Comm that has closed may yet run on them
}

// takeWorkspace returns one for a group of so many members, which may be none. If it fails it may return one all the same.
func takeWorkspace(c *Comm, group int) (*workspace, error) {
	found, _ := c.table.PerKind.Load(c.kind)
	p, _ := found.(*pool)
	w, err := p.reuse(c, group)
	if w == nil && err == nil {
		w, err = newWorkspace(c, group)
	}
	if err == nil && c.route.protocol <= byRails {
		err = w.reset(c.kind)
	}
	return w, err
}

func newWorkspace(c *Comm, group int) (*workspace, error) {
	bytes := scratchBytes
	if group > 0 {
		bytes += fused.WorkspaceBytes(group)
	}
	memory, err := memkind.NewCoherentSegment(c.kind, bytes)
	if err != nil {
		return nil, err
	}
	id, err := c.table.Adopt(memory)
	if err != nil {
		return nil, err
	}
	w := &workspace{group: group, addr: rma.Addr{Segment: id}, buf: memory.Buf}
	found, _ := c.table.PerKind.LoadOrStore(c.kind, &pool{table: c.table, busy: map[*workspace]*Comm{}})
	w.pool, _ = found.(*pool)
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.pool.busy[w] = c
	return w, nil
}

// reuse returns an idle workspace, or nil. It frees the spoilt ones, if no call is pending that this could wait for.
func (p *pool) reuse(c *Comm, group int) (w *workspace, err error) {
	if p == nil {
		return nil, nil
	}
	var spent []*workspace
	p.mu.Lock()
	quiet := true
	for _, other := range p.busy {
		other.mu.Lock()
		quiet = quiet && other.quiet()
		other.mu.Unlock()
	}
	if quiet {
		spent, p.spoilt = p.spoilt, nil
	}
	if at := slices.IndexFunc(p.idle, func(w *workspace) bool { return w.group == group }); at >= 0 {
		w = p.idle[at]
		p.idle, p.busy[w] = slices.Delete(p.idle, at, at+1), c
	}
	p.mu.Unlock()
	return w, p.free(spent)
}

// reset readies the workspace for the kernel.
func (w *workspace) reset(kind *mk.Kind) (err error) {
	if w.pinned.Len() == 0 {
		if w.pinned, err = mk.AllocPinned[byte](kind, fused.Orders*fused.ControlBytes); err != nil {
			return err
		}
		if w.span, err = memkind.Reach(kind, w.pinned); err != nil {
			return err
		}
	}
	header := fused.Reset(unsafe.Slice((*fused.Control)(raw.Data(w.span.Host())), fused.Orders))
	return memkind.Copy(w.buf.Slice(0, len(header)), mk.Of(header))
}

func (w *workspace) control(order int) (*fused.Control, mk.Span) {
	span := w.span
	span.Offset, span.Bytes = order*fused.ControlBytes, fused.ControlBytes
	return (*fused.Control)(raw.Data(span.Host())), span
}

func (w *workspace) scratch() memkind.Buf { return w.buf.Slice(w.buf.Len()-scratchBytes, w.buf.Len()) }

// leave gives back a workspace, which may be nil.
func (w *workspace) leave(spoilt bool) error {
	if w == nil {
		return nil
	}
	p := w.pool
	var spent []*workspace
	p.mu.Lock()
	_, busy := p.busy[w]
	switch delete(p.busy, w); {
	case !busy: // the client has freed it
	case spoilt:
		p.spoilt = append(p.spoilt, w)
	default:
		p.idle = append(p.idle, w)
	}
	if len(p.busy) == 0 {
		spent, p.idle, p.spoilt = append(p.idle, p.spoilt...), nil, nil
	}
	p.mu.Unlock()
	return p.free(spent)
}

func (p *pool) free(spent []*workspace) (err error) {
	for _, w := range spent {
		err = errors.Join(err, p.table.CloseSegment(w.addr.Segment))
		if w.pinned.Len() > 0 { // only now, as that has waited for the kernels
			err = errors.Join(err, w.pinned.Free())
		}
	}
	return err
}

// Close frees what a client's Comms have left open.
func (p *pool) Close() error {
	p.mu.Lock()
	spent, busy := append(p.idle, p.spoilt...), p.busy
	p.idle, p.spoilt, p.busy = nil, nil, map[*workspace]*Comm{}
	p.mu.Unlock()
	for w, c := range busy {
		c.seal()
		spent = append(spent, w)
	}
	return p.free(spent)
}
