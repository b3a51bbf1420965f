package observe

import (
	"path/filepath"
	"testing"
)

func TestATraceNamesEachCommByItsLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	run(t, 0, gexrun(t), "-n", "2", "-trace", path, job(t), "comms")
	l := load(t, path, 2)
	for _, name := range []string{"Barrier on Comm main.go:39", "Barrier on Comm main.go:40"} {
		if got := len(l.find(1, "collective", name)); got != 1 {
			t.Errorf("%d spans are named %q; want 1", got, name)
		}
	}
}
