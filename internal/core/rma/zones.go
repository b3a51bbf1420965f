package rma

import "github.com/gogex/gogex/internal/sys/shm"

// zones keeps accumulates and atomics apart in a shared segment.
type zones struct{}

func zonesOf(*shm.Region) zones { return zones{} }
