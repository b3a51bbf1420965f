package words

import (
	"runtime"
	"structs"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// The limits of one command.
const (
	maxPairs    = 4 << 10
	bounceBytes = 512 << 10
)

// A mailbox is an inbox's pinned memory. It holds one command at a time.
type mailbox struct {
	_ structs.HostLayout

	posted atomic.Uint64 // the command's number, which publishes it
	_      [7]uint64
	done   atomic.Uint64 // the number of the last that has been run, which publishes old
	old    uint64
	_      [6]uint64

	command
	_      [2]uint64
	pairs  [maxPairs][2]uint64 // a Copy's addresses: to, and from
	bounce [bounceBytes]byte   // stands in for host memory, which may not be pinned
}

type command struct {
	_           structs.HostLayout
	op          Op
	word        uint64 // its address
	bytes       uint64 // of the word, or of each piece
	count       uint64 // of pairs
	value, want uint64
}

// MailboxBytes is the pinned memory that an Inbox needs.
const MailboxBytes = int(unsafe.Sizeof(mailbox{}))

const (
	// headStart is how long a kernel that may be waiting has to take a command, before one is launched for it.
	headStart = 100 * time.Microsecond
	// patience is how long that launch may take. It is long, as a stream that is then let go spins on a GPU that others need.
	patience = time.Second
)

// An Inbox runs commands on one device: by a kernel that is waiting there, or else by one that it launches.
type Inbox struct {
	box   *mailbox
	serve func(launched func()) error // launches the kernel as Serve, says so, and waits for it
	fault func() error

	// plain is shared by copies that the driver makes. A kernel that waits is enqueued only when there is none.
	plain   sync.RWMutex
	waiters atomic.Int64

	posting  sync.Mutex // held while a command is in the mailbox
	launches sync.WaitGroup

	mu      sync.Mutex
	calls   Blockage // that launch the kernel
	serving bool
	again   bool  // a command has been posted since the last of those began
	failure error // of a launch for the present command
	holds   map[*func()]struct{}
}

// NewInbox returns one that can run no command until it has its mailbox.
func NewInbox(serve func(launched func()) error, fault func() error) *Inbox {
	return &Inbox{serve: serve, fault: fault, holds: map[*func()]struct{}{}}
}

// SetMailbox takes pinned memory of MailboxBytes, which has one address for the host and the device.
func (in *Inbox) SetMailbox(pinned []byte) {
	clear(pinned)
	in.box = (*mailbox)(raw.Data(pinned[:MailboxBytes]))
}

// Close waits for the inbox's launches. Nobody uses it any more.
func (in *Inbox) Close() { in.launches.Wait() }

// Expect precedes the launch of a kernel that waits. Call done once that has ended.
func (in *Inbox) Expect() (done func()) {
	in.waiters.Add(1)
	in.plain.Lock()
	defer in.plain.Unlock()
	return func() { in.waiters.Add(-1) }
}

// Held notes a stream that is held in front of such a kernel, until forget. If the driver is blocked, open lets it go on.
func (in *Inbox) Held(open func()) (forget func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.holds[&open] = struct{}{}
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.holds, &open)
	}
}

// Atomic is [Atomics.Atomic].
func (in *Inbox) Atomic(word mk.Span, op Op, value, want uint64) (uint64, error) {
	in.posting.Lock()
	defer in.posting.Unlock()
	err := in.run(command{op: op, word: addressOf(word), bytes: uint64(word.Bytes), value: value, want: want})
	return in.box.old, err
}

func addressOf(s mk.Span) uint64 { return uint64(s.Memory.Addr) + uint64(s.Offset) }

// A Copier copies pieces that do not overlap. One end may be any host memory.
type Copier func(dst, src mk.Span, set pieces.Set) error

// Route does work that a waiting kernel may depend on: by the driver while none waits, and otherwise by the inbox. byDriver
// may call it again.
func (in *Inbox) Route(byDriver func() error, byInbox func(Copier) error) error {
	if in.plain.TryRLock() { // which fails only during an Expect
		if in.waiters.Load() == 0 {
			defer in.plain.RUnlock()
			return byDriver()
		}
		in.plain.RUnlock()
	}
	return byInbox(in.copy)
}

func (in *Inbox) copy(dst, src mk.Span, set pieces.Set) error {
	in.posting.Lock()
	defer in.posting.Unlock()
	for at := 0; at < set.Run; at += bounceBytes {
		n := min(set.Run-at, bounceBytes)
		batch := make([]pieces.Pair, 0, min(set.Count(), maxPairs, bounceBytes/n))
		for to, from := range set.All {
			if batch = append(batch, pieces.Pair{Dst: to + at, Src: from + at}); len(batch) == cap(batch) {
				if err := in.copyBatch(dst, src, batch, n); err != nil {
					return err
				}
				batch = batch[:0]
			}
		}
		if err := in.copyBatch(dst, src, batch, n); err != nil {
			return err
		}
	}
	return nil
}

// copyBatch copies pieces of n bytes that fit one command.
func (in *Inbox) copyBatch(dst, src mk.Span, batch []pieces.Pair, n int) error {
	if len(batch) == 0 {
		return nil
	}
	address := func(end mk.Span, offset, i int) uint64 {
		if end.Host() != nil {
			return uint64(uintptr(unsafe.Pointer(&in.box.bounce[i*n])))
		}
		return addressOf(end) + uint64(offset)
	}
	for i, p := range batch {
		if in.box.pairs[i] = [2]uint64{address(dst, p.Dst, i), address(src, p.Src, i)}; src.Host() != nil {
			copy(in.box.bounce[i*n:], src.Host()[p.Src:][:n])
		}
	}
	err := in.run(command{op: Copy, bytes: uint64(n), count: uint64(len(batch))})
	for i := 0; i < len(batch) && err == nil && dst.Host() != nil; i++ {
		copy(dst.Host()[batch[i].Dst:][:n], in.box.bounce[i*n:])
	}
	return err
}

// run posts a command and waits for it. One that fails leaves its number to the next.
func (in *Inbox) run(c command) error {
	box := in.box
	number := box.done.Load() + 1
	box.command = c
	box.posted.Store(number)
	for began, launched := time.Now(), false; box.done.Load() != number; {
		waited := time.Since(began)
		if !launched && (waited >= headStart || in.waiters.Load() == 0) {
			launched = true
			in.launch()
		}
		if launched {
			if err := in.check(waited); err != nil && box.done.Load() != number {
				box.op = Nothing
				return err
			}
		}
		Pause(waited)
	}
	return nil
}

// Pause passes the time between two looks at a word, in a wait that has lasted so long. It adds an eighth at most.
func Pause(waited time.Duration) {
	switch pause := waited / 8; {
	case pause >= time.Millisecond:
		time.Sleep(time.Millisecond)
	case pause >= doorbell.ShortestNap:
		doorbell.Nap(pause)
	default:
		runtime.Gosched()
	}
}

// launch has a goroutine call the driver, which may keep it for long after the command has been run.
func (in *Inbox) launch() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.failure, in.again = nil, true; in.serving {
		in.calls.Begin() // the wait for an earlier command's kernel may be what is blocked
		return
	}
	in.serving = true
	in.launches.Go(func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		for in.again {
			in.again = false
			in.mu.Unlock()
			in.calls.Begin()
			err := in.serve(in.calls.End)
			in.calls.End()
			if in.mu.Lock(); !in.again {
				in.failure = err
			}
		}
		in.serving = false
	})
}

// check returns why the command will never be run. If the driver is blocked, or the kernel may be behind a held stream in
// their hardware queue, it lets held streams go on to serve it.
func (in *Inbox) check(waited time.Duration) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.serving {
		return in.failure
	}
	if in.calls.Lasted(patience) > 0 || waited > SpinAfter {
		for open := range in.holds {
			(*open)()
		}
	}
	return in.fault()
}
