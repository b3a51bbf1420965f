//go:build linux && !gex_portable

package gpu_test

import (
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/diag/warn"
)

// wantWarning expects one warning that has all the parts, or none if there are no parts.
func (b *bench) wantWarning(got []string, parts ...string) {
	b.Helper()
	if len(got) != min(len(parts), 1) {
		b.Fatalf("got the warnings %q, want %q", got, parts)
	}
	for _, part := range parts {
		if !strings.Contains(got[0], part) {
			b.Errorf("the warning %q lacks %q", got[0], part)
		}
	}
}

func TestOnlyFailuresAreWarnedOf(t *testing.T) {
	for quirks, want := range map[string][]string{
		"no-pools,no-waits,no-peers": nil,
		"no-kernels":                 {"kernels did not load", "the host reduces instead", "_ERROR_"},
		"refused-peers":              {"could not be given access", "through the host", "EnablePeerAccess"},
		"refused-signals":            {"no memory for a stream to wait on", "the host waits", "out of memory"},
	} {
		t.Run(quirks, func(t *testing.T) {
			eachDouble(t, quirks, func(b *bench) {
				warnings := warn.Record(b)
				sumAcross(b)
				sumAcross(b)
				b.wantWarning(warnings(), want...)
			})
		})
	}
}
