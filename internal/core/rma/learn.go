package rma

import (
	"fmt"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
)

// A description is what an owner tells a rank that first uses a segment. The owner remembers whom it told, in order
// to revoke the segment there.
//
//	63       8    7     6    4 3     0
//	|  size   | device | skew | state |
type description uint64

const (
	neverMade description = iota
	wasClosed
	isOpen
)

const onDevice description = 1 << 7

func (d description) state() description { return d & 15 }
func (d description) skew() uint64       { return uint64(d >> 4 & 7) }
func (d description) size() uint64       { return uint64(d >> 8) }

// answer is a description as it travels in a message, with the segment's window if it has one.
type answer struct {
	info, addr, key, registered uint64
}

// lookup is a question to an owner that is under way. Others who need the answer wait for it.
type lookup struct {
	done    chan struct{}
	revoked bool // under SegmentTable.mu
	desc    *SegmentDesc
	err     error
}

// learn asks the owner about a segment of which this rank has no descriptor.
func (st *SegmentTable) learn(id SegmentID) (*SegmentDesc, error) {
	switch {
	case id.Number() == 0:
		return nil, fmt.Errorf("%w (it points to no segment)", errs.ErrBounds)
	case id.Rank() >= st.Engine.Size:
		return nil, fmt.Errorf("%w (the job has %d ranks)", errs.ErrBounds, st.Engine.Size)
	case !st.tag.owns(id):
		return nil, errOtherJob
	}
	id = st.tag.segmentID(id.Rank(), id.Number()) // in case it had no tag
	if err := st.Engine.Err(id.Rank()); err != nil {
		return nil, err
	}
	st.mu.Lock()
	if desc := st.descs[id]; desc != nil {
		st.mu.Unlock()
		return desc, nil
	}
	if id.Rank() == st.Engine.Rank {
		defer st.mu.Unlock()
		return nil, st.absence(id.Number()).err()
	}
	l, underWay := st.learning[id]
	if !underWay {
		l = &lookup{done: make(chan struct{})}
		st.learning[id] = l
	}
	st.mu.Unlock()
	if !underWay {
		desc, err := st.ask(id)
		st.settle(id, l, desc, err)
	}
	<-l.done
	return l.desc, l.err
}

// settle installs what a lookup found, unless the segment, its rank or this client ended meanwhile.
func (st *SegmentTable) settle(id SegmentID, l *lookup, desc *SegmentDesc, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	defer close(l.done)
	delete(st.learning, id)
	switch gone := st.Engine.Err(id.Rank()); {
	case gone != nil:
		l.err = gone
	case err != nil:
		l.err = err
	case l.revoked:
		l.err = errSegmentClosed
	default:
		l.desc = desc
		st.add(desc)
		return
	}
	if desc != nil {
		st.releaseOthers(desc)
	}
}

// ask gets a description from a neighbour's socket, with the memory if it can be mapped, or else by message.
func (st *SegmentTable) ask(id SegmentID) (*SegmentDesc, error) {
	var told answer
	var note []byte
	var err error
	fd, ownersDoorbell := -1, st.neighbours.Doorbell(id.Rank())
	if ownersDoorbell != nil {
		err = st.Engine.AskOutOfBand(id.Rank(), func() (err error) {
			told.info, note, fd, err = st.neighbours.Fetch(id.Rank(), id.Number())
			return err
		})
	} else {
		r := engine.Request{Handler: wire.Describe}
		r.SetArgs(0, uint64(id.Number()))
		err = st.Engine.Do(id.Rank(), &r, nil, raw.BytesOf(&told))
	}
	d := description(told.info)
	if err == nil {
		err = d.err()
	}
	if err != nil {
		return nil, err
	}
	desc := &SegmentDesc{mappedID: notMapped(id), id: id, size: d.size(), skew: d.skew()}
	if told.registered != 0 && st.Engine.Transfers(id.Rank()) {
		desc.window = &conduit.Window{Addr: told.addr, Key: told.key, Device: d&onDevice != 0}
	}
	if d&onDevice != 0 {
		desc.doorbell = ownersDoorbell
		if desc.device, err = othersDevice(note, fd); err != nil {
			return nil, err
		}
	} else if fd >= 0 {
		if desc.region, err = shm.MapSegment(fd, int(desc.size)); err != nil {
			return nil, err
		}
		desc.mappedID, desc.base, desc.doorbell = id, desc.region.Base(), ownersDoorbell
		desc.zones = zonesOf(desc.region)
	}
	return desc, nil
}

func (d description) err() error {
	switch d.state() {
	case isOpen:
		return nil
	case wasClosed:
		return errSegmentClosed
	}
	return fmt.Errorf("%w (that rank has never had such a segment)", errs.ErrBounds)
}

// absence describes one of this rank's segments that is not in the table. The caller holds st.mu.
func (st *SegmentTable) absence(number uint32) description {
	if number > lastNumber(st.Engine.Rank) {
		return neverMade
	}
	return wasClosed
}

// describe tells a peer of a segment. The caller holds st.mu.
func (st *SegmentTable) describe(peer int, number uint32) (description, *SegmentDesc) {
	if st.Engine == nil {
		return neverMade, nil
	}
	desc := st.descs[st.ownID(number)]
	if desc == nil || peer >= st.Engine.Size {
		return st.absence(number), nil
	}
	if desc.knowers == nil {
		desc.knowers = map[int]struct{}{}
	}
	desc.knowers[peer] = struct{}{}
	d := description(desc.size<<8|desc.skew<<4) | isOpen
	if desc.device != nil {
		d |= onDevice
	}
	return d, desc
}

// Offer answers a neighbour's Fetch. It calls share with the segment's file descriptor, if it has one, while that is
// sure to be open.
func (st *SegmentTable) Offer(peer int, number uint32, share func(fd int)) (info uint64, note []byte) {
	st.mu.Lock()
	defer st.mu.Unlock()
	d, desc := st.describe(peer, number)
	switch {
	case desc == nil:
	case desc.device != nil:
		note = desc.device.share(share)
	case desc.memory.Shared != nil:
		share(desc.memory.Shared.FD())
	}
	return uint64(d), note
}

// serveDescribe serves wire.Describe: a segment's number.
func (st *SegmentTable) serveDescribe(c *engine.Call) {
	if c.Has(1) {
		st.mu.Lock()
		d, desc := st.describe(c.Peer, uint32(c.Args[0]))
		told := answer{info: uint64(d)}
		if desc != nil && desc.registration != nil && st.Engine.Transfers(c.Peer) {
			told.addr, told.key = desc.registration.Remote()
			told.registered = 1
		}
		st.mu.Unlock()
		c.Answer(raw.BytesOf(&told), nil)
	}
}
