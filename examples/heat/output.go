package main

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
)

// digest names a grid: one bit of difference gives another name.
func digest(grid []float64) string {
	hash := sha256.New()
	var cell [8]byte
	for _, degrees := range grid {
		binary.LittleEndian.PutUint64(cell[:], math.Float64bits(degrees))
		hash.Write(cell[:])
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// writePNG draws each cell as a pixel, from black when cold through red and yellow to white when hot.
func writePNG(path string, p plate, grid []float64) error {
	channel := func(level float64) uint8 { return uint8(255 * min(max(level, 0), 1)) }
	picture := image.NewRGBA(image.Rect(0, 0, p.cols, p.rows))
	for y := range p.rows {
		for x, degrees := range grid[y*p.cols:][:p.cols] {
			glow := 3 * (degrees - cold) / (hot - cold)
			picture.SetRGBA(x, y, color.RGBA{R: channel(glow), G: channel(glow - 1), B: channel(glow - 2), A: 255})
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(png.Encode(file, picture), file.Close())
}
