package main

import (
	"math"
	"math/rand/v2"
)

const (
	samplesPerRank = 32
	learningRate   = 0.2
)

// widths is the number of values that enter each layer, and that leave the last.
var widths = []int{2, 16, 16, 1}

// A network has, for each layer, a row for each output: a weight for each input, and then a bias. Every layer but the
// last ends in max(0, x).
type network [][]float32

// newNetwork gives the same weights on every rank.
func newNetwork() network {
	random, net := rand.New(rand.NewPCG(0, 0)), make(network, len(widths)-1)
	for layer := range net {
		net[layer] = make([]float32, widths[layer+1]*(widths[layer]+1))
		for i := range net[layer] {
			net[layer][i] = float32(random.NormFloat64() / math.Sqrt(float64(widths[layer]+1)))
		}
	}
	return net
}

func row(weights []float32, layer, output int) []float32 {
	return weights[output*(widths[layer]+1):][:widths[layer]+1]
}

func (net network) descend(layer int, gradient []float32) {
	for i, slope := range gradient {
		net[layer][i] -= learningRate * slope
	}
}

// samples are points of a square. The network is to learn the product of their coordinates.
type samples [][]float32

func newSamples(rank int) samples {
	random, data := rand.New(rand.NewPCG(1, uint64(rank))), make(samples, samplesPerRank)
	for i := range data {
		data[i] = []float32{2*random.Float32() - 1, 2*random.Float32() - 1}
	}
	return data
}

// A pass is what forward leaves for backward.
type pass struct {
	loss   float32       // half the mean squared error
	inputs [][][]float32 // by layer and sample
	slopes [][]float32   // by sample: of the loss, against the outputs of the layer that backward does next
}

func (net network) forward(data samples) *pass {
	p, values := new(pass), data
	for layer, weights := range net {
		p.inputs = append(p.inputs, values)
		values = make(samples, len(data))
		for s, in := range p.inputs[layer] {
			for output := range widths[layer+1] {
				w := row(weights, layer, output)
				sum := w[len(in)]
				for i, x := range in {
					sum += w[i] * x
				}
				if layer < len(net)-1 {
					sum = max(sum, 0)
				}
				values[s] = append(values[s], sum)
			}
		}
	}
	for s, point := range data {
		miss := values[s][0] - point[0]*point[1]
		p.loss += miss * miss / (2 * samplesPerRank)
		p.slopes = append(p.slopes, []float32{miss / samplesPerRank})
	}
	return p
}

// backward writes a layer's gradient. It is called for each layer, from the last to the first.
func (p *pass) backward(net network, layer int, gradient []float32) {
	clear(gradient)
	for s, in := range p.inputs[layer] {
		below := make([]float32, len(in))
		for output, slope := range p.slopes[s] {
			w, g := row(net[layer], layer, output), row(gradient, layer, output)
			g[len(in)] += slope
			for i, x := range in {
				g[i] += slope * x
				if x > 0 {
					below[i] += slope * w[i]
				}
			}
		}
		p.slopes[s] = below
	}
}
