package disk

import (
	"testing"

	"github.com/gogex/gogex/mk/mktest"
)

func TestConformance(t *testing.T) { mktest.Run(t, "disk") }
