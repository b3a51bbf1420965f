// Package warn tells the user, on standard error, that something failed and the runtime went on in a slower way.
package warn

import (
	"fmt"
	"os"
	"regexp"
	"sync"
)

var (
	number = regexp.MustCompile(`0x[[:xdigit:]]+|\d+`)

	mu     sync.Mutex
	said   = map[string]bool{}
	output = toStderr
)

func toStderr(text string) { fmt.Fprintln(os.Stderr, "gex:", text) }

// Once prints a warning, unless this process has printed one of the same cause. Two have the same cause if they differ
// only in their numbers, such as sizes, addresses, ranks and devices. Say what failed, what happens instead, and why.
func Once(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	cause := number.ReplaceAllString(text, "0")
	mu.Lock()
	first, say := !said[cause], output
	said[cause] = true
	mu.Unlock()
	if first {
		say(text)
	}
}

// Record is for a test that runs alone. Until that ends, warnings are kept for the function that Record returns instead
// of being printed, and earlier ones count as unsaid.
func Record(t interface{ Cleanup(func()) }) (warnings func() []string) {
	var kept []string
	mu.Lock()
	defer mu.Unlock()
	saidBefore, outputBefore := said, output
	said, output = map[string]bool{}, func(text string) {
		mu.Lock()
		defer mu.Unlock()
		kept = append(kept, text)
	}
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		said, output = saidBefore, outputBefore
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return kept
	}
}
