package main

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/gogex/gogex/examples/internal/npb"
)

// A class is a size of the problem, with its published answer.
type class struct {
	rows, picks int // picks is the random entries in each vector that makes the matrix
	shift, zeta float64
}

var classes = map[string]class{
	"S": {1400, 7, 10, 8.5971775078648},
	"W": {7000, 8, 12, 10.362595087124},
	"A": {14000, 11, 20, 17.130235054029},
}

// A row is the entries of one that are not zero.
type row struct {
	columns []int32
	values  []float64
}

func (r row) times(x []float64) (sum float64) {
	for k, column := range r.columns {
		sum += r.values[k] * x[column]
	}
	return sum
}

// matrix returns rows [lo, hi) of a sum of sparse vectors' outer products, whose weights fall from 1 to 0.1, with
// 0.1 - shift added to its diagonal. Every rank draws all the vectors, since their lengths in random numbers vary.
func (c class) matrix(lo, hi int) []row {
	const least = 0.1
	sums := make([]map[int32]float64, hi-lo)
	for i := range sums {
		sums[i] = map[int32]float64{int32(lo + i): least - c.shift}
	}
	random := npb.After(1)
	for i := range c.rows {
		vector, weight := c.vector(&random), math.Pow(least, float64(i)/float64(c.rows))
		vector[int32(i)] = 0.5
		for j, left := range vector {
			if at := int(j) - lo; at >= 0 && at < len(sums) {
				for k, right := range vector {
					sums[at][k] += weight * left * right
				}
			}
		}
	}
	rows := make([]row, len(sums))
	for i, sum := range sums {
		columns, values := slices.Sorted(maps.Keys(sum)), make([]float64, len(sum))
		for k, column := range columns {
			values[k] = sum[column]
		}
		rows[i] = row{columns, values}
	}
	return rows
}

// vector draws a value and then a place, until it has enough places that are in range and differ.
func (c class) vector(random *npb.Random) map[int32]float64 {
	vector := map[int32]float64{}
	for len(vector) < c.picks {
		value := float64(random.Next()) / (1 << npb.Bits)
		place := int32(random.Next() >> (npb.Bits - bits.Len(uint(c.rows-1))))
		if _, taken := vector[place]; !taken && int(place) < c.rows {
			vector[place] = value
		}
	}
	return vector
}
