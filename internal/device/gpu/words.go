package gpu

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

var _ words.GPU = (*Device)(nil)

// An inbox is a words.Inbox with its memory, which is kept until the end, as freeing it waits for every stream.
type inbox struct {
	*words.Inbox

	mu               sync.Mutex
	ready            bool
	mailbox, claimed mk.Memory

	links sync.Map // by words.GPUID
}

// ID implements [words.GPU].
func (d *Device) ID() (words.GPUID, error) { return d.idOf(d.handle) }

func (d *Device) idOf(handle int32) (id words.GPUID, err error) {
	uuid := d.api.DeviceUUID
	if !uuid.Found() {
		if uuid = d.api.WholeDeviceUUID; !uuid.Found() {
			return id, fmt.Errorf("%w: the library cannot tell one GPU from another", errors.ErrUnsupported)
		}
	}
	if err = d.api.Call(uuid, uintptr(unsafe.Pointer(&id)), uintptr(handle)); id == (words.GPUID{}) {
		id[0] = 1 // devices that have no UUID may all be one
	}
	return id, err
}

// Inbox implements [words.GPU].
func (d *Device) Inbox() *words.Inbox { return d.inbox.Inbox }

// Crowded implements [words.GPU].
func (d *Device) Crowded() bool {
	return d.api.Queues != 0 && d.streamsMade.Load() > int64(d.api.Queues)
}

// Prepare implements [words.GPU].
func (d *Device) Prepare() (err error) {
	in, on := &d.inbox, mk.Device{State: d}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.ready {
		return nil
	}
	if err := d.Do(func() error { d.module.once.Do(d.loadKernels); return d.module.err }); err != nil {
		return err
	}
	if in.mailbox.Addr == 0 {
		if in.mailbox, err = allocPinned(on, words.MailboxBytes); err != nil {
			return err
		}
		in.SetMailbox(in.mailbox.Host)
	}
	if in.claimed.Addr == 0 {
		if in.claimed, err = alloc(on, 8); err != nil {
			return err
		}
	}
	err = zeroSegment(on, in.claimed, 8)
	in.ready = err == nil
	return err
}

func (d *Device) serveInbox(launched func()) error {
	return d.onCopier(func(copier uintptr) error {
		defer launched()
		return d.LaunchWords(&stream{handle: copier}, words.Call{})
	})
}

// closeInbox precedes the end of the copiers.
func (d *Device) closeInbox() (err error) {
	in, on := &d.inbox, mk.Device{State: d}
	if in.Close(); in.mailbox.Addr != 0 {
		err = freePinned(on, in.mailbox)
	}
	if in.claimed.Addr != 0 {
		err = errors.Join(err, free(on, in.claimed))
	}
	return err
}

// LaunchWords implements [words.GPU].
func (d *Device) LaunchWords(stream any, c words.Call) error {
	call, threads := kernels.NewWordsCall(c, d.inbox.mailbox.Addr, d.inbox.claimed.Addr)
	return launch(d, stream, kernels.Words, 1, threads, call)
}

// Atomic implements [words.Atomics].
func (d *Device) Atomic(word mk.Span, op words.Op, value, want uint64) (uint64, error) {
	if err := d.Prepare(); err != nil {
		return 0, err
	}
	return d.inbox.Atomic(word, op, value, want)
}

// CanSignal implements [words.GPU]. A store reaches any peer, but an atomic needs a link that has them, which PCIe may not be.
func (d *Device) CanSignal(owner words.GPUID, coherent bool, mode words.Mode) bool {
	known, found := d.inbox.links.Load(owner)
	if !found {
		known, _ = d.inbox.links.LoadOrStore(owner, d.linkTo(owner))
	}
	link, _ := known.(link)
	return link.same || (coherent || !d.api.CachesPeerStores) && (mode != words.SignalSum || link.atomics)
}

// A link is how a device reaches a GPU.
type link struct{ same, atomics bool }

// linkTo knows nothing of a GPU that is hidden from this process.
func (d *Device) linkTo(owner words.GPUID) link {
	if own, err := d.ID(); err == nil && own == owner {
		return link{same: true}
	}
	count, _ := d.runtime.Count() // a failure gives none
	for index := 0; index < count && d.api.P2PAttribute.Found(); index++ {
		var handle, atomics int32
		if d.api.Call(d.api.DeviceGet, uintptr(unsafe.Pointer(&handle)), uintptr(index)) != nil {
			continue
		}
		if id, err := d.idOf(handle); err == nil && id == owner {
			err = d.api.Call(d.api.P2PAttribute, uintptr(unsafe.Pointer(&atomics)), d.api.NativeAtomicsAttribute, uintptr(d.handle), uintptr(handle))
			return link{atomics: err == nil && atomics != 0}
		}
	}
	return link{}
}
