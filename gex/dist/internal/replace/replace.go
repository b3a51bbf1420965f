// Package replace writes a file under a temporary name, and gives it its own only once it is whole and on the disk.
//
// A writer locks its temporary file. One that nobody has locked was left by a process that was killed, and a later writer
// removes it.
package replace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	prefix   = ".gex-save-"
	maxLinks = 40
	// staleAfter is how long a leftover of another file and another host is spared, since some file systems keep locks within one host.
	staleAfter = time.Hour
	// On Windows a lock would stop the writes, and an open file cannot be removed anyway.
	writersLock = runtime.GOOS != "windows"
)

// A File is the new content of a path.
type File struct {
	*os.File
	dir, target string
	lock        *flock.Flock
}

// Create begins to replace or make the file at path, or that to which it links. The caller ends with Discard.
func Create(path string) (*File, error) {
	target, old, err := Follow(path)
	if err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o666)
	if old != nil {
		if err := checkWritable(target, old); err != nil {
			return nil, err
		}
		mode = 0o600 // until it has the old one's group
	}
	dir, name := filepath.Split(target) // not Dir, which would take a ".." after a link to undo it
	if dir == "" {
		dir = "." + string(filepath.Separator)
	}
	host, _ := os.Hostname()
	own, here := fmt.Sprintf("%s%08x-", prefix, crc32.ChecksumIEEE([]byte(name))), fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(host)))
	sweep(dir, own, here)
	file, err := os.OpenFile(dir+own+rand.Text()+here, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, fmt.Errorf("making the new file in %s: %w", dir, errors.Unwrap(err))
	}
	f := &File{File: file, dir: dir, target: target, lock: lockOn(file.Name())}
	if writersLock {
		_, _ = f.lock.TryLock() // some file systems have no locks
	}
	if old != nil {
		keepOwner(file, old)
		_ = file.Chmod(old.Mode().Perm()) // and some have no modes
	}
	return f, nil
}

// Follow returns the end of a chain of symbolic links, and the file that is there, if any.
func Follow(path string) (string, fs.FileInfo, error) {
	if path == "" {
		return "", nil, errors.New("the path is empty")
	}
	for range maxLinks {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return path, nil, nil
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return path, info, err
		}
		link, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(link) {
			link = dir + link
		}
		path = link
	}
	return "", nil, fmt.Errorf("the path leads through over %d symbolic links", maxLinks)
}

// checkWritable refuses what a rename would replace, but a write would not.
func checkWritable(path string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no regular file (its mode is %v)", path, info.Mode())
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

func lockOn(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDWR)) }

// sweep removes what killed writers have left. Names start with own for this path, and end with here for this host.
// At worst it takes the file of a writer of the same path that is alive, whose Commit then fails.
func sweep(dir, own, here string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed may still be written to
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.Type().IsRegular() {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			continue
		}
		due := strings.HasPrefix(entry.Name(), own) || time.Since(info.ModTime()) >= staleAfter
		lockTells := strings.HasSuffix(entry.Name(), here) && writersLock && info.Size() > 0 // they lock before they write
		if !due && !lockTells {
			continue
		}
		lock := lockOn(dir + entry.Name())
		free, err := lock.TryLock()
		if _ = lock.Close(); free || due && err != nil {
			_ = os.Remove(dir + entry.Name())
		}
	}
}

// Commit puts the file in its place. The caller has called Sync.
func (f *File) Commit() error {
	if err := f.Close(); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), f.target); err != nil {
		return err
	}
	// Not every system can sync a folder. Without that a crash may bring back the old file, which is whole.
	if dir, err := os.Open(f.dir); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
	return nil
}

// Discard removes the file, unless Commit has succeeded.
func (f *File) Discard() {
	_, _, _ = f.Close(), os.Remove(f.Name()), f.lock.Close()
}
