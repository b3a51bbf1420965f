//go:build linux

package install

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// A user has Go, an empty home, and nothing else on PATH.
type user struct {
	t            *testing.T
	bin, project string
	dependencies string // a GOPROXY that is the real module cache
	env          []string
}

func newUser(t *testing.T) *user {
	testenv.FillModuleCache(t)
	out, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT", "GOCACHE", "GOMODCACHE").Output()
	succeed(t, err)
	paths := strings.Split(string(out), "\n")
	goroot, buildCache, moduleCache := paths[0], paths[1], paths[2]

	u := &user{t: t, bin: t.TempDir(), project: t.TempDir(), dependencies: "file://" + filepath.Join(moduleCache, "cache", "download")}
	home, err := os.MkdirTemp("", "gogex-user-")
	succeed(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	u.env = []string{
		"HOME=" + home, "PATH=" + u.bin, "GOBIN=" + u.bin, "TMPDIR=" + os.TempDir(),
		// No network.
		"GOPROXY=" + u.dependencies, "GOSUMDB=off", "GOTOOLCHAIN=local", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_NOSYSTEM=1",
		// Go's index of a module assumes that a version's files never change, and those of our release do.
		"GOCACHE=" + buildCache, "GOMODCACHE=" + emptyModuleCache(t), "GODEBUG=goindex=0",
		"GOFLAGS=-modcacherw -ldflags=-w", // so that the cache can be removed, and links are quick
	}
	u.give(filepath.Join(goroot, "bin", "go"))
	u.run("go", "telemetry", "off") // or a process of its own outlives the command, and writes to the home
	return u
}

// emptyModuleCache returns the same path each time: the build cache knows a package by its folder as well as by its
// contents, so a new path would have everything compiled again.
func emptyModuleCache(t *testing.T) string {
	cache, err := os.UserCacheDir()
	if err == nil {
		cache = filepath.Join(cache, "gogex", "install")
		err = os.MkdirAll(cache, 0o755)
	}
	if err != nil {
		cache = t.TempDir()
	}
	lock := flock.New(cache, flock.SetFlag(os.O_RDONLY))
	succeed(t, lock.Lock())
	modules := filepath.Join(cache, "modules")
	succeed(t, os.RemoveAll(modules))
	t.Cleanup(func() {
		_ = os.RemoveAll(modules)
		_ = lock.Close()
	})
	return modules
}

// give puts a program on the user's PATH.
func (u *user) give(program string) {
	succeed(u.t, os.Symlink(program, filepath.Join(u.bin, filepath.Base(program))))
}

// run runs a program from the user's PATH, in the user's project, and returns its standard output.
func (u *user) run(program string, args ...string) string {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), 5*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, filepath.Join(u.bin, program), args...)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = u.project, u.env, &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		u.t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}
