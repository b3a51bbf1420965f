package launcher

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/gogex/gogex/cmd/gexrun/internal/hostfile"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/cmd/gexrun/internal/status"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/testing/surface"
)

func TestSurface(t *testing.T) {
	var o options
	flags := o.flags()
	statusFlags, _ := status.Flags()

	lines := []string{
		fmt.Sprint("exit status for a failure of gexrun's: ", proto.ExitFailed),
		fmt.Sprint("exit status for bad usage: ", proto.ExitUsage),
		fmt.Sprint("exit status after -timeout: ", proto.ExitTimeout),
		fmt.Sprint("exit status for a program that cannot run: ", proto.ExitCannotRun),
		fmt.Sprint("exit status for a missing program: ", proto.ExitNotFound),
		fmt.Sprintf("exit status for signal N: %d+N", proto.ExitSignalBase),
		fmt.Sprintf("default of %s: %d", settings.SSHParallel, spawn.DefaultParallel),
		fmt.Sprintf("default of %s: %d", settings.TraceEvents, defaultTraceEvents),
	}
	for _, name := range spawn.Names {
		lines = append(lines, "spawner "+name)
	}
	for _, name := range proto.PlaceVariables {
		lines = append(lines, "each rank sees "+name)
	}
	for _, system := range hostfile.BatchSystems {
		lines = append(lines, "hosts from "+system.Variable)
	}
	for _, name := range settings.OfLauncher {
		lines = append(lines, "variable "+name)
	}
	surface.Check(t, "gexrun", lines, surface.Flags(t, statusFlags, nil),
		surface.Flags(t, flags, map[string]any{"timeout": o.timeout, "grace": o.grace, "E": o.passed, "H": make([]string, len(o.hostList))}))

	flags.VisitAll(func(f *flag.Flag) {
		if !strings.Contains(Usage, " -"+f.Name+" ") && !strings.Contains(Usage, " -"+f.Name+",") {
			t.Errorf("the help lacks -%s", f.Name)
		}
	})
}
