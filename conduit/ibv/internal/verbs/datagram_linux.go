package verbs

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
)

// Datagrams is an unreliable endpoint, which needs no connection.
type Datagrams struct {
	*Queue
	Receives Receives

	device          *Device
	key             uint32
	port, partition int
	addresses       sync.Map // of Address, by Path
}

// NewDatagrams makes an endpoint for depth datagrams each way. It receives only those sent with the same key.
func (d *Device) NewDatagrams(port, partition, depth int, key uint32, c *Completions) (*Datagrams, error) {
	q, err := d.newQueue(newQueueAttributes{
		kind: typeDatagram, sendCQ: c.queue, receiveCQ: c.queue,
		sends: uint32(depth), receives: uint32(depth), sendSpans: 1, receiveSpans: 1,
	})
	if err != nil {
		return nil, err
	}
	// Keys with the top bit set are for privileged users.
	g := &Datagrams{Queue: q, device: d, port: port, partition: partition, key: key &^ (1 << 31)}
	g.Receives.init(dl.FuncAt("ibv_post_recv", at[contextHead](d.context).postOwn), q.handle)
	if err := g.start(); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return g, nil
}

func (g *Datagrams) start() error {
	err := g.modify(queueAttributes{state: stateInit, port: uint8(g.port), partition: uint16(g.partition), queueKey: g.key},
		withPartition|withPort|withQueueKey)
	if err == nil {
		err = g.modify(queueAttributes{state: stateReadyToReceive}, 0)
	}
	if err == nil {
		err = g.modify(queueAttributes{state: stateReadyToSend}, withSendPSN)
	}
	return err
}

// Restart makes a broken endpoint as new, under the same number.
func (g *Datagrams) Restart() error {
	if err := g.modify(queueAttributes{state: stateReset}, 0); err != nil {
		return err
	}
	return g.start()
}

// An Address is a path that is ready to be sent on.
type Address uintptr

// Resolve may wait a second for a neighbour on RoCE, so it may be called at any time before Close, by many at once.
func (g *Datagrams) Resolve(path Path) (Address, error) {
	address, known := g.addresses.Load(path)
	if !known {
		attributes := path.attributes()
		made, err := create(lib.newAddress, g.device.domain, uintptr(unsafe.Pointer(&attributes)))
		if err != nil {
			return 0, err
		}
		if address, known = g.addresses.LoadOrStore(path, Address(made)); known {
			return address.(Address), free(lib.freeAddress, &made)
		}
	}
	return address.(Address), nil
}

// Send sends data to the endpoint with the given number at an address. It completes under id.
func (g *Datagrams) Send(id uint64, data Span, address Address, number uint32) error {
	r := g.Add(data)
	r.ID, r.Op, r.Flags, r.Remote, r.RemoteKey, r.queueKey = id, OpSend, Signaled, uint64(address), number, g.key
	return g.Post()
}

// Close destroys the endpoint.
func (g *Datagrams) Close() error {
	err := g.Queue.Close()
	for _, address := range g.addresses.Range {
		err = errors.Join(err, free(lib.freeAddress, new(uintptr(address.(Address)))))
	}
	g.addresses.Clear()
	return err
}
