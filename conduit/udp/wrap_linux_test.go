package udp

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"unsafe"
)

func counter(p *peer, path ...string) *uint64 { return (*uint64)(field(p, path...)) }

// field reaches into a connection, which has no reason to let its state be set.
func field(p *peer, path ...string) unsafe.Pointer {
	v := reflect.ValueOf(&p.conn).Elem()
	for _, name := range path {
		v = v.FieldByName(name)
	}
	return v.Addr().UnsafePointer()
}

// Numbers, which are also the nonces, and offsets have 64 bits. Ranges travel as 32, and are needed only after a loss.
func TestNumbersAndOffsetsPass32Bits(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		const number, offset = 1<<32 - 100, 1<<32 - 100_000
		j, random := newJob(t, 2, mode), rand.New(rand.NewPCG(1, 1))
		j.relay(func([]byte) int { return []int{0, 2, 1, 1, 1, 1, 1, 1, 1, 1}[random.IntN(10)] })
		for rank, n := range j {
			p := n.peer(1 - rank)
			*counter(p, "number"), p.in.epoch = number, number>>epochBits
			for _, path := range [][]string{{"in", "next"}, {"out", "acked"}, {"out", "sent"}, {"out", "written"}} {
				*counter(p, path...) = offset
			}
		}
		j.allToAll(50)
		for rank, n := range j {
			p, s := n.peer(1-rank), n.Datagrams()
			if *counter(p, "number") < 1<<32 || *counter(p, "out", "acked") < 1<<32 || s.Retransmitted == 0 || s.Replayed == 0 || s.Corrupt != 0 {
				t.Errorf("rank %d is at datagram %#x and byte %#x: %+v", rank, *counter(p, "number"), *counter(p, "out", "acked"), s)
			}
		}
	})
}
