package hostfile

import (
	"fmt"
	"runtime"
	"testing"
)

// Work that is redone for each line, such as building a table, shows in the bytes allocated, which no load can change.
func TestAMillionLinesCostLittleEach(t *testing.T) {
	const lines, mostForEach = 1_000_000, 400
	forms := []string{"n%d\n", "n%d:2\n", "n%d slots = 2 max_slots=4 # big\r\n"}
	var text []byte
	for i := range lines {
		text = fmt.Appendf(text, forms[i%len(forms)], i)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	hosts, err := Parse(text)
	runtime.ReadMemStats(&after)
	if err != nil || len(hosts) != lines || hosts[lines-2] != (Host{"n999998", 2, 0}) {
		t.Fatalf("got %d hosts, %v", len(hosts), err)
	}
	if each := (after.TotalAlloc - before.TotalAlloc) / lines; each > mostForEach {
		t.Errorf("a line allocates %d bytes, want at most %d", each, mostForEach)
	}
}
