package project

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

const tutorialPage = "docs/tutorial.md"

var testTime = regexp.MustCompile(`(?m)\t[\d.]+s$`)

// A reader follows the tutorial, in a folder outside the checkout.
type reader struct {
	dir string
	env []string
}

// TestTutorial saves each Go block under the name on its fence, applies each diff, and types each command.
func TestTutorial(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs(root)
	if err != nil {
		t.Fatal(err)
	}
	testenv.FillModuleCache(t) // the reader has nothing else
	// GOPROXY=off would hide that go get asks a proxy even about a module that is replaced.
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer refusing.Close()
	bin := t.TempDir()
	r := &reader{dir: t.TempDir(), env: append(os.Environ(), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"),
		"GOPROXY="+refusing.URL, "GOSUMDB=off", "GOWORK=off")}
	for _, b := range blocks(t, tutorialPage) {
		switch file := filepath.Join(r.dir, b.file); b.language {
		case "go":
			write(t, file, b.text)
		case "diff":
			patch(t, b, file)
		case "console":
			for _, step := range strings.Split("\n"+b.text, "\n$ ")[1:] {
				command, want, _ := strings.Cut(step, "\n")
				if strings.Contains(command, " -H ") {
					t.Run("two hosts", func(t *testing.T) { r.runOnTwoHosts(t, command, want) })
					continue
				}
				if strings.HasPrefix(command, "go get ") { // as the page says to, for a checkout
					r.run(t, "go mod edit -replace '"+testenv.Module+"="+checkout+"'", "")
					command += "@v0.0.0"
				}
				r.run(t, command, want)
			}
		default:
			t.Errorf("%v is in %q, which this test cannot follow", b, b.language)
		}
	}
	if unformatted, err := exec.CommandContext(t.Context(), "gofmt", "-d", r.dir).Output(); err != nil || len(unformatted) > 0 {
		t.Errorf("gofmt of the finished program: %v\n%s", err, unformatted)
	}
}

// run runs a command in a shell, and follows it to the folder in which it ends. The page shows only standard output.
func (r *reader) run(t *testing.T, command, want string, prefix ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	argv := append(prefix, testenv.Tool(t, "bash", "bash"), "-o", "pipefail", "-c", command+" && pwd")
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = r.dir, r.env, &stderr, time.Second
	out, err := cmd.Output()
	last := strings.LastIndex(strings.TrimSpace(string(out)), "\n") + 1
	got := string(out[:last])
	tidy := func(text string) string { return strings.TrimSpace(testTime.ReplaceAllString(text, "")) }
	if err != nil || tidy(got) != tidy(want) {
		t.Fatalf("%s ended with %v and printed:\n%s%s\nThe page shows:\n%s", command, err, out, &stderr, want)
	}
	r.dir = strings.TrimSpace(string(out[last:]))
}

func (r *reader) runOnTwoHosts(t *testing.T, command, want string) {
	network := testnet.New(t, testnet.Options{Hosts: 2})
	r.run(t, command, want, network.Prefix("a")...)
	if datagrams, err := network.Datagrams(t.Context()); err != nil || datagrams == 0 {
		t.Errorf("%d datagrams crossed the bridge (%v)", datagrams, err)
	}
}

// patch applies a diff whose hunks are parted by "@@" and have no line numbers, so each must fit in just one place.
func patch(t *testing.T, diff block, file string) {
	t.Helper()
	source, err := os.ReadFile(file)
	if err != nil {
		t.Fatalf("%v: %v", diff, err)
	}
	text := string(source)
	for hunk := range strings.SplitSeq(diff.text, "@@\n") {
		before, after := "\n", "\n"
		for line := range strings.Lines(hunk) {
			if line[0] != '+' {
				before += line[1:]
			}
			if line[0] != '-' {
				after += line[1:]
			}
		}
		if n := strings.Count(text, before); n != 1 {
			t.Fatalf("%v: this fits in %d places of %s, want 1:\n%s", diff, n, diff.file, hunk)
		}
		text = strings.Replace(text, before, after, 1)
	}
	write(t, file, text)
}
