package ptx

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

// The top of an address numbers its region, so that no access strays from one into another.
const (
	regionShift  = 40
	sharedWindow = 0xffff << regionShift
	cellBytes    = 16 // the widest access
	pageCells    = 16
)

// A region's pages are made when they are first touched, as workspaces are large and little used.
type region struct {
	name        string
	skew, bytes int // it starts skew bytes past an aligned address
	zeros       int // how many of its first bytes count as written
	pages       map[int]*[pageCells]cell
}

type cell struct {
	data     [cellBytes + 8]byte // with room to read 8 bytes anywhere
	written  uint16
	accesses []access
	words    []*word
}

// A location is the bytes of one access.
type location struct {
	region        *region
	cell          *cell
	offset, bytes int // from the aligned address
	mask          uint16
}

func (at location) String() string {
	return fmt.Sprintf("%d bytes at %s+%d", at.bytes, at.region.name, at.offset-at.region.skew)
}

func ones(n int) uint64 { return 1<<n - 1 }

func (at location) get() uint64 {
	return binary.LittleEndian.Uint64(at.cell.data[at.offset%cellBytes:]) & ones(8*at.bytes)
}

func (at location) put(value uint64) {
	data, mask := at.cell.data[at.offset%cellBytes:], ones(8*at.bytes)
	binary.LittleEndian.PutUint64(data, binary.LittleEndian.Uint64(data)&^mask|value&mask)
	at.cell.written |= at.mask
}

// part returns one element of a vector.
func (at location) part(i, bytes int) location {
	at.offset, at.bytes = at.offset+i*bytes, bytes
	at.mask = uint16(ones(bytes) << (at.offset % cellBytes))
	return at
}

// Alloc returns the address of a new region, which is skew bytes past a multiple of 256. Only its first bytes are zeros,
// so many of them; the rest must be written before they are read.
func (m *Machine) Alloc(name string, bytes, skew, zeros int) uint64 {
	m.regions = append(m.regions, &region{name: name, skew: skew, bytes: bytes, zeros: zeros})
	return uint64(len(m.regions)<<regionShift + skew)
}

// A space is a state space.
type space uint8

const (
	generic space = iota
	global
	shared
)

func (t *thread) locate(s space, address uint64, bytes int, reads bool) location {
	at := location{offset: int(address & ones(regionShift)), bytes: bytes}
	switch index := address >> regionShift; {
	case s == shared && index == 0, s == generic && index == sharedWindow>>regionShift:
		at.region = &t.block.shared
	case s != shared && index-1 < uint64(len(t.m.regions)):
		at.region = t.m.regions[index-1]
	default:
		t.fail("address %#x is out of bounds", address)
	}
	r := at.region
	if at.offset < r.skew || at.offset+bytes > r.skew+r.bytes {
		t.fail("%v are out of bounds: it has %d", at, r.bytes)
	}
	if at.offset&(bytes-1) != 0 {
		t.fail("%v are misaligned", at)
	}
	index := at.offset / cellBytes
	page := r.pages[index/pageCells]
	if page == nil {
		if page = new([pageCells]cell); r.pages == nil {
			r.pages = map[int]*[pageCells]cell{}
		}
		r.pages[index/pageCells] = page
	}
	at.cell = &page[index%pageCells]
	if at = at.part(0, bytes); reads && at.mask&^at.cell.written != 0 && at.offset+bytes > r.skew+r.zeros {
		t.fail("%v were %w", at, ErrUnwritten)
	}
	return at
}

// progress notes a write that another block could be waiting for.
func (t *thread) progress(at location) {
	if t.block == nil || at.region != &t.block.shared {
		t.idle = 0
		t.m.era++
	}
}

// execute does a load, store or atomic. A strong vector is one strong access for each element.
func (t *thread) execute(in *instruction) {
	size := in.number.bits / 8
	at := t.locate(in.space, t.get(in.a, in)+in.offset, size*len(in.values), in.kind != store)
	if in.scope == weak {
		if t.record(at, weak, in.kind == store); in.kind == store {
			at.forget(nil)
			t.progress(at)
		}
	}
	for i, r := range in.values {
		switch part := at.part(i, size); {
		case in.kind == atomic:
			b, c := t.get(in.b, in), t.get(in.c, in)
			t.set(r, t.update(part, in.semantics, func(old uint64) uint64 { return in.f(old, b, c) }))
		case in.kind == store && in.scope == weak:
			part.put(t.get(r, in))
		case in.kind == store:
			t.storeStrong(part, in.semantics, t.get(r, in)&ones(8*size), false)
		case in.scope == weak:
			t.set(r, in.number.extend(part.get()))
		default:
			t.set(r, in.number.extend(t.loadStrong(part, in.semantics)))
		}
	}
}

func (t *thread) loadParameter(in *instruction) {
	size, arguments := uint64(in.number.bits/8), t.block.arguments
	at, bytes := t.get(in.a, in)+in.offset, size*uint64(len(in.values))
	if at >= uint64(len(arguments)) || at+bytes > uint64(len(arguments)) || at%bytes != 0 {
		t.fail("%d bytes at %d in the parameters are out of bounds or misaligned", bytes, at)
	}
	for _, r := range in.values {
		var value [8]byte
		copy(value[:size], arguments[at:])
		t.set(r, in.number.extend(binary.LittleEndian.Uint64(value[:])))
		at += size
	}
}

// copy is the host's weak access, in the widest aligned pieces.
func (m *Machine) copy(address uint64, data []byte, write bool) {
	defer m.catch()
	for len(data) > 0 {
		n := 1 << min(bits.TrailingZeros64(address|cellBytes), bits.Len(uint(len(data)))-1)
		at := m.host.locate(global, address, n, !write)
		m.host.record(at, weak, write)
		if there := at.cell.data[at.offset%cellBytes:][:n]; write {
			copy(there, data)
			at.cell.written |= at.mask
			at.forget(nil)
		} else {
			copy(data, there)
		}
		address, data = address+uint64(n), data[n:]
	}
}

// Write is a plain write by the host.
func (m *Machine) Write(address uint64, data []byte) { m.copy(address, data, true) }

// Read is a plain read by the host.
func (m *Machine) Read(address uint64, bytes int) []byte {
	data := make([]byte, bytes)
	m.copy(address, data, false)
	return data
}

// Load is the host's atomic load of 8 bytes, which acquires.
func (m *Machine) Load(address uint64) uint64 {
	defer m.catch()
	return m.host.loadStrong(m.host.locate(global, address, 8, true), semantics{scope: sys, acquire: true})
}

// Store is the host's atomic store of 8 bytes, which releases.
func (m *Machine) Store(address, value uint64) {
	defer m.catch()
	m.host.storeStrong(m.host.locate(global, address, 8, false), semantics{scope: sys, release: true}, value, false)
	m.wake(func(*thread) bool { return true })
}
