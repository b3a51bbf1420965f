package warn

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

func TestEachCauseIsSaidOnce(t *testing.T) {
	warnings := Record(t)
	Once("%d bytes at %#x: %s", 1, 0xab, "no memory")
	var all sync.WaitGroup
	for i := range 20 {
		all.Go(func() { Once("%d bytes at %#x: %s", i*100, 0xf0+i, "no memory") })
	}
	all.Wait()
	Once("%d bytes at %#x: %s", 1, 0xab, "no driver")
	if got, want := warnings(), []string{"1 bytes at 0xab: no memory", "1 bytes at 0xab: no driver"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWarningGoesToStandardError(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	stderr := os.Stderr
	os.Stderr = log
	defer func() { os.Stderr, _ = stderr, log.Close() }()
	clear(said)
	Once("it %s", "failed")
	if got, err := os.ReadFile(log.Name()); string(got) != "gex: it failed\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
