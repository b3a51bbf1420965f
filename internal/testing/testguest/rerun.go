package testguest

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// Enter reports whether the test is where there is an adapter. If it is not, Enter boots a guest and runs the test
// again in it, with each of the options in turn (by default as root), and the caller should return:
//
//	if !testguest.Enter(t, testguest.Options{}, testguest.Options{User: true}) {
//		return
//	}
//
// Each call costs a boot, so make cases subtests of one test. Call [testenv.Build] first for any program that they run.
func Enter(t *testing.T, each ...Options) bool {
	t.Helper()
	if Inside() || Hardware() {
		return true
	}
	if len(each) == 0 {
		each = []Options{{}}
	}
	g := New(t)
	for _, o := range each {
		g.Rerun(t, o, PatternFor(t.Name()))
	}
	return false
}

// PatternFor selects a test, and those of its subtests that this run's own -run selects.
func PatternFor(name string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	for _, arg := range os.Args {
		if pattern, ok := strings.CutPrefix(arg, "-test.run="); ok {
			if given := strings.Split(pattern, "/"); len(given) > len(levels) {
				levels = append(levels, given[len(levels):]...)
			}
		}
	}
	return strings.Join(levels, "/")
}

// Rerun runs the tests of this binary that match a -run pattern in the guest. It fails t unless they pass and there are some.
func (g *Guest) Rerun(t *testing.T, o Options, pattern string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"-test.v", "-test.run=" + pattern}
	if deadline, ok := t.Deadline(); ok { // the inner test times out first, and so prints its stacks
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	o.Env = append([]string{testenv.Built()}, o.Env...)
	who := "root"
	if o.User {
		who = "an ordinary user"
	}
	cmd := g.Command(t.Context(), o, self, args...)
	out, err := cmd.CombinedOutput()
	t.Logf("in the guest, as %s:\n%s", who, out)
	if err != nil {
		t.Errorf("%s failed in the guest, as %s: %v", pattern, who, err)
	} else if strings.Contains(string(out), "testing: warning: no tests to run") {
		t.Errorf("no test matches %s", pattern)
	}
}
