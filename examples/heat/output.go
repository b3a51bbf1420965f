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
	"strings"
	"time"

	"golang.org/x/term"
)

// A progressBar redraws one line of a terminal. Into a file or a pipe it writes nothing.
type progressBar struct {
	enabled bool
	steps   int
	drawn   time.Time // zero while the line is blank
}

func newProgressBar(wanted bool, steps int) *progressBar {
	return &progressBar{enabled: wanted && term.IsTerminal(int(os.Stdout.Fd())), steps: steps}
}

const eraseLine = "\r\x1b[K"

func (b *progressBar) draw(step int, residual float64) {
	const width = 30
	if !b.enabled || time.Since(b.drawn) < 50*time.Millisecond {
		return
	}
	b.drawn = time.Now()
	done := strings.Repeat("#", width*step/b.steps)
	fmt.Printf("%s[%-*s] step %d of %d, residual %.2e", eraseLine, width, done, step, b.steps, residual)
}

func (b *progressBar) erase() {
	if !b.drawn.IsZero() {
		fmt.Print(eraseLine)
		b.drawn = time.Time{}
	}
}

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
		for x, degrees := range p.row(grid, y+1)[1 : p.cols+1] {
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
