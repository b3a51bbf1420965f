package libfabric

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A Port is an endpoint with a domain, an address vector and a completion queue of its own. It and its regions have one
// user at a time.
type Port struct {
	Name []byte // its address
	FD   int    // its wait object, or -1

	offer                                   *Offer
	fabric, domain, vector, queue, endpoint object
	regions                                 map[*Region]struct{}

	receive, send, inject, read, write, poll, tryWait dl.Func

	// The library is given addresses within these, and a list of arguments made for each call would be allocated.
	args       [6]uintptr
	operations []operation
	entries    [pollBatch]queueEntry
	failure    errorEntryPadded
	completed  [pollBatch]Completion
}

// An Address is a peer as one port knows it.
type Address uint64

// maxName bounds an address.
const maxName = 256

// Open makes a port for about so many peers. Its operations are numbered from 0, and fewer than slots.
func (o *Offer) Open(peers, slots int) (_ *Port, err error) {
	p := &Port{FD: -1, offer: o, regions: map[*Region]struct{}{}, operations: make([]operation, slots)}
	if dl.KeepSignalHandlers(func() { err = p.open(peers) }); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	e := p.endpoint.tables()
	p.receive, p.send = method("fi_recv", e.messages, slotReceive), method("fi_sendmsg", e.messages, slotSend)
	p.read, p.write = method("fi_readmsg", e.remoteCopy, slotRead), method("fi_writemsg", e.remoteCopy, slotWrite)
	p.inject, p.poll = method("fi_inject", e.messages, slotInject), method("fi_cq_read", p.queue.tables().own, slotPoll)
	p.tryWait = method("fi_trywait", p.fabric.tables().own, slotTryWait)
	return p, nil
}

// create calls a function that makes an object from a parent and attributes.
func create(made *object, name string, parent object, slot uintptr, attributes unsafe.Pointer) error {
	var result object
	err := call(method(name, parent.tables().own, slot), uintptr(parent), uintptr(attributes), uintptr(unsafe.Pointer(&result)), 0)
	if err == nil {
		*made = result
	}
	return err
}

func (p *Port) open(peers int) error {
	info := raw.Pointer(p.offer.info)
	if err := call(lib.fabric, (*infoHead)(info).fabric, pinned(&p.fabric), 0); err != nil {
		p.fabric = 0
		return err
	}
	if err := create(&p.domain, "fi_domain", p.fabric, slotDomain, info); err != nil {
		return err
	}
	vector := &vectorAttributes{kind: vectorTable, count: uint64(peers)}
	if err := create(&p.vector, "fi_av_open", p.domain, slotOpenVector, unsafe.Pointer(vector)); err != nil {
		return err
	}
	if err := p.openQueue(); err != nil {
		return err
	}
	if err := create(&p.endpoint, "fi_endpoint", p.domain, slotOpen, info); err != nil {
		return err
	}
	if err := errors.Join(p.endpoint.bind(p.vector, 0), p.endpoint.bind(p.queue, accessSend|accessReceive)); err != nil {
		return err
	}
	if err := p.endpoint.enable(); err != nil {
		return err
	}
	name, length := make([]byte, maxName), uintptr(maxName)
	err := call(method("fi_getname", p.endpoint.tables().second, slotName),
		uintptr(p.endpoint), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&length)))
	p.Name = name[:min(length, maxName)]
	return err
}

// openQueue does without a wait object if the provider has none.
func (p *Port) openQueue() error {
	attributes := &queueAttributes{size: uint64(2 * len(p.operations)), format: formatMessage, wait: waitFD}
	if create(&p.queue, "fi_cq_open", p.domain, slotOpenQueue, unsafe.Pointer(attributes)) != nil {
		attributes.wait = waitNone
		return create(&p.queue, "fi_cq_open", p.domain, slotOpenQueue, unsafe.Pointer(attributes))
	}
	var fd int32
	if call(method("fi_control", p.queue.tables().common, slotControl), uintptr(p.queue), controlGetWait, uintptr(unsafe.Pointer(&fd))) == nil {
		p.FD = int(fd)
	}
	return nil
}

// Insert makes another port of the same provider known to this one.
func (p *Port) Insert(name []byte) (a Address, err error) {
	if len(name) != len(p.Name) {
		return 0, fmt.Errorf("its address has %d bytes, and those of %v have %d", len(name), p.offer, len(p.Name))
	}
	insert := method("fi_av_insert", p.vector.tables().own, slotInsert)
	result := insert.Call(uintptr(p.vector), uintptr(unsafe.Pointer(&name[0])), 1, uintptr(unsafe.Pointer(&a)), 0, 0)
	if int32(result) == 0 {
		return 0, errors.New("fi_av_insert refuses its address")
	}
	return a, status(insert, result)
}

// Close discards the operations that are under way, and closes the regions. Nothing touches their memory afterwards.
func (p *Port) Close() (err error) {
	if p.offer.domain().mrMode&mrEndpoint == 0 { // otherwise the regions are bound to it, and must go first
		err = p.endpoint.close()
	} else {
		p.cancelReceives()
	}
	for r := range p.regions {
		err = errors.Join(err, r.Close())
	}
	err = errors.Join(err, p.endpoint.close(), p.queue.close(), p.vector.close())
	// ofi_rxm keeps its own registrations for long sends that were discarded, and so finds these two busy.
	_, _ = p.domain.close(), p.fabric.close()
	return err
}
