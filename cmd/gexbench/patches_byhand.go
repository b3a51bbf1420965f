package main

import (
	"context"

	"github.com/gogex/gogex/gex"
)

// ask is the origin's part of a patch that is moved by hand. It sends any list, and then a put's data.
func (p *patch) ask(ctx context.Context, turn uint64) error {
	n, request := p.count*p.run, p.packed[:len(p.places)]
	for i, place := range p.places {
		request[i] = float64(place)
	}
	switch {
	case p.get:
	case p.listed:
		request = append(request, p.dense...)
	default:
		request = p.packed[:n]
		packRuns(request, p.field(), p.run)
	}
	if err := p.tell(p.target(), request, turn); err != nil {
		return err
	}
	if p.isTarget() { // the job has one rank
		if err := p.answer(ctx, turn); err != nil {
			return err
		}
	}
	_, err := gex.WaitUntil(ctx, p.client, p.turns.At(origin, 0), gex.GE, turn)
	switch {
	case !p.get:
	case p.listed:
		copy(p.dense, p.inboxes.Local()[:n])
	default:
		unpackRuns(p.field(), p.inboxes.Local()[:n], p.run)
	}
	return err
}

// answer is the target's part.
func (p *patch) answer(ctx context.Context, turn uint64) error {
	if _, err := gex.WaitUntil(ctx, p.client, p.turns.At(p.target(), 0), gex.GE, turn); err != nil {
		return err
	}
	n, field, request := p.count*p.run, p.field(), p.inboxes.Local()
	reply := p.packed[:n]
	switch {
	case p.get && p.listed:
		for i, place := range request[:n] {
			reply[i] = field[int(place)]
		}
	case p.get:
		packRuns(reply, field, p.run)
	case p.listed:
		for i, place := range request[:n] {
			field[int(place)] = request[n+i]
		}
	default:
		unpackRuns(field, request[:n], p.run)
	}
	if !p.get {
		reply = nil
	}
	return p.tell(origin, reply, turn)
}

func (p *patch) tell(rank int, data []float64, turn uint64) error {
	return gex.PutSignal(p.client, p.inboxes.At(rank, 0), data, gex.Signal{At: p.turns.At(rank, 0), Op: gex.Set, Value: turn})
}

func packRuns(packed, field []float64, run int) {
	if run == 1 {
		for i := range packed {
			packed[i] = field[spread*i]
		}
		return
	}
	for i := 0; i < len(packed); i += run {
		copy(packed[i:i+run], field[spread*i:])
	}
}

func unpackRuns(field, packed []float64, run int) {
	if run == 1 {
		for i, v := range packed {
			field[spread*i] = v
		}
		return
	}
	for i := 0; i < len(packed); i += run {
		copy(field[spread*i:], packed[i:i+run])
	}
}
