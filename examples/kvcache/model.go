package main

import "math/rand/v2"

const (
	layers  = 8
	pages   = 24   // of a request, in each layer
	pageLen = 1024 // elements
)

// prompt returns a page of a request's first layer.
func prompt(request, page int) []uint32 {
	random, list := rand.New(rand.NewPCG(uint64(request), uint64(page))), make([]uint32, pageLen)
	for i := range list {
		list[i] = random.Uint32()
	}
	return list
}

// weight turns the layer before into this one. It is odd, so the product loses no bit.
func weight(layer int) uint32 { return uint32(2*layer + 1) }

// serial prefills and decodes a request with no pool. The result depends on every element, and on the order of the pages.
func serial(request int) []uint32 {
	state, scale := make([]uint32, pageLen), uint32(1)
	for l := range layers {
		scale *= weight(l)
		for page := range pages {
			for i, x := range prompt(request, page) {
				state[i] = 3*state[i] + x*scale
			}
		}
	}
	return state
}
