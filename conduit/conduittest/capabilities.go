package conduittest

import (
	"bytes"
	"cmp"
	"errors"
	"os"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

var errLacks = errors.New("the conduit does not have this capability")

// capability returns the endpoints of ranks 0 and 1 as a T, or ends the step.
func capability[T any](j *job) (a, b T) {
	a, has := j.ranks[0].Conduit.(T)
	j.must(has, "%w", errLacks)
	b, _ = j.ranks[1].Conduit.(T)
	return a, b
}

func (j *job) rdma() {
	a, b := j.ranks[0], j.ranks[1]
	near, far := capability[conduit.RDMA](j)
	const size = 256 << 10
	memory, window := raw.Aligned(size), new(conduit.Window)
	registration, err := far.Register(conduit.Memory{Kind: mk.Host, Bytes: size, Host: memory})
	j.must(err == nil, "Register: %v", err)
	defer func() { err := registration.Close(); j.must(err == nil, "closing a registration: %v", err) }()
	window.Addr, window.Key = registration.Remote()
	var parts uint32
	start := func(t conduit.Transfer) (err error) {
		j.until("room for a transfer", func() bool {
			var n int
			if n, err = near.Transfer(1, t, parts+1); n > 0 {
				parts++
				t.Advance(n)
			}
			return t.Bytes == 0 || err != nil
		})
		return err
	}
	for i, n := range []int{1, 8, 217, 4096, 40001, size - 5} {
		data, back := bytes.Clone(noise()[i:][:n]), make([]byte, n)
		err := start(conduit.Transfer{Window: window, Offset: int64(i), Bytes: n, Host: data, Write: true})
		j.ask("a request behind a write", 0, 1, 1)
		j.must(err == nil && bytes.Equal(memory[i:][:n], data), "a request has overtaken a write of %d bytes, or that failed: %v", n, err)
		err = start(conduit.Transfer{Window: window, Offset: int64(i), Bytes: n, Host: back})
		j.until("Transferred", func() bool { return len(a.tokens) >= int(parts) })
		j.must(err == nil && bytes.Equal(back, data), "a read of %d bytes gave other data, or failed: %v", n, err)
	}
	seen := map[uint32]bool{}
	for _, token := range a.tokens {
		j.must(token-1 < parts && !seen[token], "Transferred gave the token %d twice, or unasked", token)
		seen[token] = true
	}
	late, before := conduit.Transfer{Window: window, Bytes: 8, Host: []byte("too late"), Write: true}, bytes.Clone(memory)
	window.Revoked.Store(true)
	err = start(late)
	j.must(errors.Is(err, conduit.ErrRevoked), "a transfer through a revoked window gave %v, not ErrRevoked", err)
	window.Revoked.Store(false)
	a.failures, b.failures = true, true
	b.Drop(0)
	_, _ = near.Transfer(1, late, parts+1) // it may be refused
	j.settle("deliveries", &a.got[1][conduit.Reply])
	j.must(bytes.Equal(memory, before), "a peer has written to memory after its Drop")
}

func (j *job) kindHooks() {
	hooks, _ := capability[conduit.KindHooks](j)
	err := cmp.Or(hooks.CreateKind(mk.Host), hooks.DestroyKind(mk.Host), hooks.CreateKind(mk.Host), hooks.DestroyKind(mk.Host))
	j.must(err == nil, "creating and destroying the host kind twice: %v", err)
}

func (j *job) sharedMemory() {
	a, b := capability[conduit.SharedMemory](j)
	j.must(copy(a.Commons(), "commons") == 7 && string(b.Commons()[:7]) == "commons", "two ranks have different Commons")
	j.must(uintptr(raw.Data(a.Commons()))%uintptr(os.Getpagesize()) == 0, "Commons is at %p, which does not start a page", a.Commons())
	region, err := shm.Create("conduittest", 8)
	j.must(err == nil, "%v", err)
	defer region.Close()
	defer j.ranks[0].fabric.Share(1, region)()
	copy(raw.At(region.Base(), 8), "a region")
	var mapped *shm.Region
	b.WithDescriptors(func() { mapped, err = j.ranks[1].fabric.Map(0, 1, 8) })
	j.must(mapped != nil, "fetching what a neighbour offers: %v", err)
	defer mapped.Close()
	j.must(string(raw.At(mapped.Base(), 8)) == "a region", "Fetch gave other memory than was offered")
	j.ask("a rank's messages to itself", 0, 0, 100)
}

func (j *job) datagrams() {
	counter, _ := capability[conduit.DatagramCounter](j)
	d := counter.Datagrams()
	j.must(d.Sent > 0 && d.Received > 0, "after requests and replies the counts are %+v", d)
}
