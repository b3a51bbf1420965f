package main

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// A bucket holds the gradient of one layer.
type bucket struct{ host, device mk.Buf[float32] }

// average enqueues the bucket's trip to the device, across the ranks and back. It waits for none of it.
func (b bucket) average(comm *ccl.Comm, stream *mk.Stream) error {
	if err := mk.CopyAsync(stream, b.device, b.host); err != nil {
		return err
	}
	if err := ccl.AllReduce(comm, b.device, b.device, gex.Avg, stream); err != nil {
		return err
	}
	return mk.CopyAsync(stream, b.host, b.device)
}

// train leaves its stream and buffers for the kind's Close to free.
func train(ctx context.Context, team *gex.Team, kind *mk.Kind, net network, data samples, steps int) error {
	comm, err := ccl.NewComm(ctx, team, kind)
	if err != nil {
		return err
	}
	stream, err := kind.NewStream()
	if err != nil {
		return err
	}
	buckets := make([]bucket, len(net))
	for layer, weights := range net {
		if buckets[layer].host, err = mk.AllocPinned[float32](kind, len(weights)); err != nil {
			return err
		}
		if buckets[layer].device, err = mk.Alloc[float32](kind, len(weights)); err != nil {
			return err
		}
	}
	for range steps {
		pass := net.forward(data)
		for layer := len(net) - 1; layer >= 0; layer-- {
			pass.backward(net, layer, buckets[layer].host.Local()) // while the stream reduces the layers above
			if err := buckets[layer].average(comm, stream); err != nil {
				return err
			}
		}
		if err := stream.Sync(ctx); err != nil {
			return err
		}
		for layer, b := range buckets {
			net.descend(layer, b.host.Local())
		}
	}
	return comm.Close(ctx)
}
