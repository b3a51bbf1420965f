package main

import (
	"testing"
	"time"
)

func (g *sharedGets) corrupt() {
	if g.isOrigin() {
		g.got[1].bytes[7] ^= 1
	} else {
		g.src[7] ^= 1
	}
}

func TestMedianIgnoresOutliers(t *testing.T) {
	if got := median([]time.Duration{900, 2, 1, 5, 3}); got != 3 {
		t.Errorf("got %d, want 3", got)
	}
}
