package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

const experts, topK, width = 8, 2, 16

// numbers are small and whole, and gates are eighths, so sums are exact in any order and on any device.
func numbers(n int, seed, index uint64) []float32 {
	random, list := rand.New(rand.NewPCG(seed, index)), make([]float32, n)
	for i := range list {
		list[i] = float32(random.IntN(9) - 4)
	}
	return list
}

// matrix returns an expert's weights, by rows.
func matrix(expert int) []float32 { return numbers(width*width, 1, uint64(expert)) }

// A batch is one rank's tokens, and their routing.
type batch struct {
	tokens    []float32 // width for each
	positions []uint32  // 0, 1, 2 and so on
	choices   []int     // topK experts for each token, the best first
	gates     []float32 // the weight of each choice
}

func newBatch(rank int) batch {
	b := batch{tokens: numbers((40+rank%4*8)*width, 2, uint64(rank))}
	router := numbers(experts*width, 3, 0)
	for token := range slices.Chunk(b.tokens, width) {
		scores, ranking := make([]float32, experts), make([]int, experts)
		for e := range experts {
			ranking[e] = e
			for i, x := range token {
				scores[e] += x * router[e*width+i]
			}
		}
		slices.SortStableFunc(ranking, func(e, f int) int { return cmp.Compare(scores[f], scores[e]) })
		b.positions, b.choices = append(b.positions, uint32(len(b.positions))), append(b.choices, ranking[:topK]...)
		for _, e := range ranking[:topK] {
			b.gates = append(b.gates, max(scores[e], 1)/8)
		}
	}
	return b
}

// serial computes the layer with every expert at hand.
func (b batch) serial() []float32 {
	result := make([]float32, len(b.tokens))
	for row, expert := range b.choices {
		at := row / topK * width
		for i, weight := range matrix(expert) {
			result[at+i%width] += b.gates[row] * b.tokens[at+i/width] * weight
		}
	}
	return result
}
