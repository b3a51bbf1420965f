package libfabric

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"unsafe"
)

// Memory is what is to be registered.
type Memory struct {
	Address       uintptr
	Bytes         int
	Owner, Device int
	Remote        bool // peers may read and write it
}

// A Region is registered memory.
type Region struct {
	Base, Key uint64 // how a peer names its first byte

	port       *Port
	object     object
	descriptor uintptr
}

// Register makes a region.
func (p *Port) Register(m Memory) (*Region, error) {
	domain, r := p.offer.domain(), &Region{port: p}
	request := &struct {
		regionAttributesPadded
		span span
	}{span: span{address: m.Address, bytes: uint64(m.Bytes)}}
	request.count, request.owner, request.device = 1, uint32(m.Owner), uint64(m.Device)
	if request.access = accessSend | accessReceive | accessRead | accessWrite; m.Remote {
		request.access |= accessRemoteRead | accessRemoteWrite
	}
	if domain.mrMode&mrProviderKey == 0 {
		request.key = p.freshKey(min(domain.keySize, 8))
	}
	if err := r.register(&request.regionAttributesPadded, uintptr(unsafe.Pointer(&request.span))); err != nil {
		return nil, errors.Join(err, r.object.close())
	}
	head := view[regionHead](uintptr(r.object))
	if r.Key, r.descriptor = head.key, head.descriptor; domain.mrMode&mrVirtual != 0 {
		r.Base = uint64(m.Address)
	}
	p.regions[r] = struct{}{}
	return r, nil
}

//go:uintptrescapes
func (r *Region) register(attributes *regionAttributesPadded, spans uintptr) error {
	p, made := r.port, object(0)
	attributes.spans = spans
	if err := call(method("fi_mr_regattr", p.domain.tables().second, slotRegister),
		uintptr(p.domain), uintptr(unsafe.Pointer(attributes)), 0, uintptr(unsafe.Pointer(&made))); err != nil {
		return err
	}
	if r.object = made; p.offer.domain().mrMode&mrEndpoint == 0 {
		return nil
	}
	if err := made.bind(p.endpoint, 0); err != nil {
		return err
	}
	return made.enable()
}

// freshKey returns a random one, since a key is all that keeps a stranger from a region. The top bit is clear, as all
// ones mean that there is no key.
func (p *Port) freshKey(bytes uint64) (key uint64) {
	var random [8]byte
	for range 8 { // after which the provider reports the clash
		_, _ = rand.Read(random[:bytes]) // it cannot fail
		key = binary.LittleEndian.Uint64(random[:]) &^ (1 << 63)
		taken := false
		for r := range p.regions {
			taken = taken || r.Key == key
		}
		if !taken {
			break
		}
	}
	return key
}

// Close may be repeated, and may follow the port's. A nil region does nothing.
func (r *Region) Close() error {
	if r == nil {
		return nil
	}
	delete(r.port.regions, r)
	return r.object.close()
}
