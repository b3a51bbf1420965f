//go:build !gex_portable

package smp

import (
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
)

// Hold is Sleep for at most limit, during which the goroutine keeps its P.
func (c *endpoint) Hold(limit time.Duration) { doorbell.FutexHold(&c.box.asleep, 1, limit) }
