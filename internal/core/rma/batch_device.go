package rma

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A batch's work on devices, for which none of its calls waits. It goes to the queue of pipelines, and so does a signal
// that has to follow it.

// deviceWork is a Batch's part for that.
type deviceWork struct {
	bundles map[bundleKey]*bundle // that have not been started

	following bool           // a signal may have to wait for a device
	before    []engine.Event // if so, all that it has to wait for
}

// A bundle is short transfers of one length between the same two segments, which go as one indexed transfer.
type bundle struct {
	pairs   []pieces.Pair
	data    []byte   // of puts, end to end
	results [][]byte // of gets
}

type bundleKey struct {
	dst, src *SegmentDesc // nil for the caller's slices
	bytes    int
}

const (
	// maxBundled is the longest put or get that is bundled, which costs it one more copy on the host.
	maxBundled = 4 << 10
	// maxBundledCopy is the same for a copy, which costs it nothing but a later start.
	maxBundledCopy = 64 << 10

	// A bundle starts once it is this full, and all do once there are so many.
	bundleBytes, bundlePieces = 1 << 20, 16 << 10
	maxBundles                = 256
)

// start returns the place of a segment's first byte.
func (desc *SegmentDesc) start() place { return place{addr: Addr{Segment: desc.id}, desc: desc} }

// The next three add a transfer that has been checked.

// bundlePut does not keep src.
func (b *Batch) bundlePut(dst *SegmentDesc, offset int64, src []byte) {
	u := b.bundle(bundleKey{dst: dst, bytes: len(src)})
	u.pairs, u.data = append(u.pairs, pieces.Pair{Dst: int(offset), Src: len(u.data)}), append(u.data, src...)
}

func (b *Batch) bundleGet(dst []byte, src *SegmentDesc, offset int64) {
	b.Table.lend(dst)
	u := b.bundle(bundleKey{src: src, bytes: len(dst)})
	u.pairs, u.results = append(u.pairs, pieces.Pair{Dst: len(u.pairs) * len(dst), Src: int(offset)}), append(u.results, dst)
}

func (b *Batch) bundleCopy(key bundleKey, dst, src int64) {
	u := b.bundle(key)
	u.pairs = append(u.pairs, pieces.Pair{Dst: int(dst), Src: int(src)})
}

// bundle returns one with room for another transfer.
func (b *Batch) bundle(key bundleKey) *bundle {
	switch u := b.devices.bundles[key]; {
	case u != nil && len(u.pairs) < bundlePieces && len(u.pairs)*key.bytes < bundleBytes:
		return u
	case u != nil:
		b.startBundle(key, u)
	case b.devices.bundles == nil:
		b.devices.bundles = map[bundleKey]*bundle{}
	case len(b.devices.bundles) == maxBundles:
		b.startBundles()
	}
	b.begin()
	u := new(bundle)
	b.devices.bundles[key] = u
	return u
}

func (b *Batch) startBundles() {
	if len(b.devices.bundles) == 0 {
		return
	}
	for key, u := range b.devices.bundles {
		b.startBundle(key, u)
	}
	clear(b.devices.bundles)
}

func (b *Batch) startBundle(key bundleKey, u *bundle) {
	st, set := b.Table, pieces.List(key.bytes, u.pairs)
	switch {
	case key.src == nil:
		b.startPieces("put", key.dst.start(), slicePlace(u.data), set)
	case key.dst != nil:
		b.startPieces("copy", key.dst.start(), key.src.start(), set)
	default:
		b.trackDevice(st.queueDeviceWork(func() error {
			loan := raw.Borrow(set.Bytes())
			defer loan.Return(nil)
			room, src := slicePlace(loan.Bytes()), key.src.start()
			if err := st.transferPieces(room, src, set); err != nil {
				return piecesError("get", &room, &src, set, err)
			}
			for i, result := range u.results {
				copy(result, loan.Bytes()[i*key.bytes:])
			}
			return nil
		}))
	}
}

// startPieces adds pieces that have been checked, of which one end is on a device. It keeps set, and a caller's slice.
func (b *Batch) startPieces(operation string, dst, src place, set pieces.Set) {
	st := b.Table
	for _, end := range [...]*place{&dst, &src} {
		if end.desc == nil {
			st.lend(end.buf.Local())
		}
	}
	b.trackDevice(st.queueDeviceWork(func() error {
		return piecesError(operation, &dst, &src, set, st.transferPieces(dst, src, set))
	}))
}

// atomicOnDevice adds an atomic that has been checked. old may be nil.
func (b *Batch) atomicOnDevice(old []byte, desc *SegmentDesc, a Addr, x Atomic) {
	st := b.Table
	st.lend(old)
	b.trackDevice(st.queueDeviceWork(func() error {
		value, err := st.deviceAtomic(desc, a, x)
		if err != nil {
			return atomicError(a, x, err)
		}
		copy(old, raw.BytesOf(&value))
		return nil
	}))
}

// piecesError is accessError for pieces. It names the place of the first.
func piecesError(operation string, dst, src *place, set pieces.Set, cause error) error {
	if cause == nil {
		return nil
	}
	named := dst.addr.Add(set.First().Dst, 1)
	if dst.desc == nil {
		named = src.addr.Add(set.First().Src, 1)
	}
	if set.Count() == 1 {
		return accessError(operation, named, set.Run, cause)
	}
	return fmt.Errorf("gex: %s of %d pieces of %d bytes, the first at %v: %w", operation, set.Count(), set.Run, named, cause)
}

// trackDevice adds an operation that involves a device.
func (b *Batch) trackDevice(event engine.Event) {
	if _, err := event.Peek(); err != nil {
		b.Fail(err)
		return
	}
	b.follow()
	b.begin()
	b.record(event)
}

// follow begins to keep what a signal would have to wait for, to which record then adds.
func (b *Batch) follow() {
	if d := &b.devices; !d.following {
		d.following, d.before = true, append(d.before, b.events()...)
	}
}

// awaitsDevice starts the bundles, and reports whether a signal would now have to wait for a device.
func (b *Batch) awaitsDevice() bool {
	b.startBundles()
	if d := &b.devices; d.following && !slices.ContainsFunc(d.before, isPending) {
		d.stopFollowing()
	}
	return b.devices.following
}

func isPending(event engine.Event) bool {
	done, _ := event.Peek()
	return !done
}

func (d *deviceWork) stopFollowing() {
	clear(d.before)
	d.following, d.before = false, d.before[:0]
}

// deferSignal queues a signal, which is raised once all that the batch has been given has succeeded. It then stands for
// all that, so the next waits only for it and for what comes between.
func (b *Batch) deferSignal(s Signal) {
	b.follow()
	b.flush()
	st, before := b.Table, b.devices.before
	b.devices.before, b.copies = nil, b.copies[:0]
	signal := st.queueDeviceWork(func() error {
		for _, event := range before {
			if err := wait(event); err != nil {
				return err
			}
		}
		return st.Put(Addr{}, nil, &s)
	})
	b.begin()
	b.record(signal)
}
