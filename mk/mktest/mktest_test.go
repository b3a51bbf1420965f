package mktest_test

import (
	"testing"

	_ "github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/mk/mktest"
)

func TestHost(t *testing.T) { mktest.Run(t, "host") }

func TestEmu(t *testing.T) { mktest.Run(t, "emu:3") }
