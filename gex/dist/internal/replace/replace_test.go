package replace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestWritersSpareEachOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	var files []*File
	for i, text := range []string{"first", "second", "of another path"} {
		f, err := Create(path + []string{"", "", "2"}[i])
		if err != nil {
			t.Fatal(err)
		}
		defer f.Discard()
		if _, err := f.WriteString(text); err != nil {
			t.Fatal(err)
		}
		files = append(files, f)
	}
	err := errors.Join(files[2].Commit(), files[1].Commit(), files[0].Commit())
	if got, _ := os.ReadFile(path); err != nil || string(got) != "first" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnotherFilesLeftoverGoesOnceItIsStale(t *testing.T) {
	dir := t.TempDir()
	stale, fresh, users := filepath.Join(dir, prefix+"stale"), filepath.Join(dir, prefix+"fresh"), filepath.Join(dir, "users")
	then := time.Now().Add(-2 * staleAfter)
	err := errors.Join(os.WriteFile(stale, nil, 0o644), os.WriteFile(fresh, nil, 0o644), os.WriteFile(users, nil, 0o644),
		os.Chtimes(stale, then, then), os.Chtimes(users, then, then))
	f, failure := Create(filepath.Join(dir, "a"))
	if err != nil || failure != nil {
		t.Fatal(err, failure)
	}
	f.Discard()
	if left, _ := os.ReadDir(dir); len(left) != 2 || left[0].Name() != prefix+"fresh" {
		t.Errorf("left: %v", left)
	}
}
