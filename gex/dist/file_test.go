package dist_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// numpy runs a line of Python in a folder.
func numpy(t *testing.T, dir, line string) {
	t.Helper()
	const python = "/usr/bin/python3"
	testenv.Linux(t)
	cmd := exec.CommandContext(t.Context(), python, "-c", "import numpy as np, glob\n"+line)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); errors.Is(err, fs.ErrNotExist) || bytes.Contains(out, []byte("No module named 'numpy'")) {
		testenv.Missing(t, "NumPy", "install python3-numpy")
	} else if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func names(dir string) (all []string) {
	for _, entry := range must(os.ReadDir(dir)) {
		all = append(all, entry.Name())
	}
	return all
}

// roundTrip loads NumPy's files of one type, in which cell i of 105 holds value(i), and saves the last again.
func roundTrip[T comparable](r *rank, dir, name string, value func(i int) T) {
	a := array[T](r, dist.Axis{Len: 3, Ghost: 1}, dist.Axis{Len: 7, Block: 2}, dist.Axis{Len: 5, Ghost: 2})
	files := must(filepath.Glob(filepath.Join(dir, name+"-*.npy")))
	prints(len(files), "12")
	for _, file := range files {
		clear(a.Local())
		ok(a.Load(r.ctx, file))
		for index, at := range a.Cells(a.Bounds()) {
			if owner, _ := a.Owner(index...); owner == r.me && a.Local()[at] != value(35*index[0]+5*index[1]+index[2]) {
				panic(fmt.Sprintf("%s: %v holds %v", file, index, a.Local()[at]))
			}
		}
	}
	ok(a.Save(r.ctx, filepath.Join(dir, name+".saved")))
}

func convert[T int | int8 | int16 | int32 | uint8 | uint16 | uint32 | uint64 | float32 | celsius](i int) T {
	return T(i)
}

type celsius float64

func TestNumPyBothWays(t *testing.T) {
	t.Parallel()
	const (
		types = `"bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()`
		value = `(np.arange(105) * (1+2j if t[0] == "c" else 1)).reshape(3, 7, 5)`
	)
	dir := t.TempDir()
	numpy(t, dir, `[np.lib.format.write_array(open(f"{t}-{ord(e)}{o}{v}.npy", "wb"), `+value+`.astype(np.dtype(t).newbyteorder(e), order=o), (v, 0))`+
		` for t in `+types+` for e in "<>" for o in "CF" for v in (1, 2, 3)]`)
	run(t, 4, func(r *rank) {
		roundTrip(r, dir, "bool", func(i int) bool { return i > 0 })
		roundTrip(r, dir, "int8", convert[int8])
		roundTrip(r, dir, "int16", convert[int16])
		roundTrip(r, dir, "int32", convert[int32])
		roundTrip(r, dir, "int64", convert[int])
		roundTrip(r, dir, "uint8", convert[uint8])
		roundTrip(r, dir, "uint16", convert[uint16])
		roundTrip(r, dir, "uint32", convert[uint32])
		roundTrip(r, dir, "uint64", convert[uint64])
		roundTrip(r, dir, "float16", func(i int) mk.Float16 { return mk.NewFloat16(float32(i)) })
		roundTrip(r, dir, "float32", convert[float32])
		roundTrip(r, dir, "float64", convert[celsius])
		roundTrip(r, dir, "complex64", func(i int) complex64 { return complex(float32(i), float32(2*i)) })
		roundTrip(r, dir, "complex128", func(i int) complex128 { return complex(float64(i), float64(2*i)) })
	})
	numpy(t, dir, `for t in `+types+`: a = np.load(t + ".saved"); assert a.dtype == t and np.array_equal(a, `+value+`.astype(t)), (t, a)`)
}

// These files take several chunks, which end within each axis in turn, or have no cells.
func TestLongAndEmptyFiles(t *testing.T) {
	t.Parallel()
	const shapes = `[(600001,), (2, 300001), (300001, 2), (2, 700, 400), (90, 80, 70), (0, 3)]`
	dir := t.TempDir()
	numpy(t, dir, `[np.save(f"{i}{o}", np.arange(np.prod(s)).reshape(s).copy(o)) for i, s in enumerate(`+shapes+`) for o in "CF"]`)
	run(t, 3, func(r *rank) {
		for _, file := range must(filepath.Glob(filepath.Join(dir, "*.npy"))) {
			var axes []dist.Axis
			for _, length := range must(dist.Shape(r.ctx, r.world, file)) {
				axes = append(axes, dist.Axis{Len: length, Block: 7})
			}
			a := array[int64](r, axes...)
			ok(a.Load(r.ctx, file))
			ok(a.Save(r.ctx, file+".saved"))
			ok(a.Close(r.ctx))
		}
	})
	numpy(t, dir, `for f in glob.glob("*.npy"): assert np.array_equal(np.load(f), np.load(f + ".saved")), f`)
}

func TestBadFilesLeaveTheArrayAsItWas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	numpy(t, dir, `a = np.ones((4, 3)); np.save("good", a); np.save("turned", a.T.copy()); np.save("flat", a.ravel()); np.save("ints", a.astype(int))`+
		`; np.savez("zip", a); np.save("objects", a.astype(object)); np.save("records", np.zeros(3, "f8,i4")); np.save("scalar", 1.0)`)
	ok(os.Symlink("absent/a.npy", filepath.Join(dir, "astray.npy")))
	good := must(os.ReadFile(filepath.Join(dir, "good.npy")))
	for name, data := range map[string][]byte{"short": good[:len(good)-1], "header": good[:40], "empty": nil, "text": []byte("1,2,3\n4,5,6\n")} {
		ok(os.WriteFile(filepath.Join(dir, name+".npy"), data, 0o644))
	}
	run(t, 3, func(r *rank) {
		a := array[float64](r, dist.Axis{Len: 4}, dist.Axis{Len: 3})
		load := func(name string) error { return a.Load(r.ctx, filepath.Join(dir, name)) }
		refused(load("short.npy"), nil, "short.npy", "cut short", "takes 96 bytes, and 95 follow")
		refused(load("header.npy"), nil, "cut short", "after 40 bytes")
		refused(load("empty.npy"), nil, "cut short", "after 0 bytes")
		refused(load("text.npy"), nil, "no .npy file")
		refused(load("turned.npy"), nil, "the shape [3 4], not [4 3]")
		refused(load("flat.npy"), nil, "the shape [12], not")
		refused(load("ints.npy"), nil, "holds int64, not float64, and Load converts no types")
		refused(load("scalar.npy"), nil, "the shape [], not")
		for _, err := range []error{load("absent/a.npy"), load("astray.npy"), errOf(dist.Shape(r.ctx, r.world, filepath.Join(dir, "absent/a.npy")))} {
			refused(err, nil, "absent/ does not exist")
			prints(errors.Is(err, fs.ErrNotExist), "false")
		}
		refused(load("zip.npz"), nil, "zip archive")
		refused(load("objects.npy"), errors.ErrUnsupported, "'|O'")
		refused(load("records.npy"), errors.ErrUnsupported, "records")
		refused(load("."), nil, "no regular file")
		refused(load("absent.npy"), fs.ErrNotExist, "absent.npy: failed on rank 0: open")
		refused(load([]string{"good.npy", "good.npy", "absent.npy"}[r.me]), gex.ErrMismatch, `good.npy" and the [4 3] array`, "rank 2 passed", "absent.npy")
		refused(errOf(dist.Shape(r.ctx, r.world, filepath.Join(dir, "scalar.npy"))), nil, "0 axes")
		refused(errOf(dist.Shape(r.ctx, r.world, filepath.Join(dir, "absent.npy"))), fs.ErrNotExist)
		prints(whole(a), fmt.Sprint(make([]float64, 12)))
		ok(load("good.npy"))
		prints(whole(a), fmt.Sprint(slices.Repeat([]float64{1}, 12)))
	})
}

func TestValuesTravelWithTheArray(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	numpy(t, dir, `f = open("theirs", "wb"); [np.save(f, v) for v in (np.arange(8), np.array(7, ">i8"), 2.5, True)]; f.close()`+
		`; open("short", "wb").write(open("theirs", "rb").read()[:-1])`)
	run(t, 3, func(r *rank) {
		a := array[int](r, ring)
		var (
			step   int
			now    celsius
			settle bool
		)
		refused(a.LoadWith(r.ctx, at("theirs"), &step, new(float32)), nil, "value 2 of 2", "holds float64, not float32")
		refused(a.LoadWith(r.ctx, at("theirs"), &step, &now, &settle, &step), nil, "value 4 of 4", "ends before it")
		refused(a.LoadWith(r.ctx, at("short"), &step, &now, &settle), nil, "value 3 of 3", "cut short")
		refused(a.LoadWith(r.ctx, at("absent"), &step), fs.ErrNotExist)
		for _, bad := range []any{step, nil, (*int)(nil)} {
			refused(a.LoadWith(r.ctx, at("theirs"), bad), nil, "value 1", "pass the address")
		}
		refused(a.SaveWith(r.ctx, at("ours"), 1, "text"), errors.ErrUnsupported, "value 2 (string)")
		refused(a.SaveWith(r.ctx, at("ours"), []any{1, 1, 1.0}[r.me]), gex.ErrMismatch, "one int64", "one float64")
		refused(a.SaveWith(r.ctx, at("ours"), [][]any{nil, nil, {nil}}[r.me]...), gex.ErrMismatch, "refused")
		prints([]any{step, now, whole(a)}, "[0 0 [0 0 0 0 0 0 0 0]]")

		ok(a.LoadWith(r.ctx, at("theirs"), &step, &now, &settle))
		prints([]any{step, now, settle, whole(a)}, "[7 2.5 true [0 1 2 3 4 5 6 7]]")
		ok(a.SaveWith(r.ctx, at("ours"), step+r.me, &now, complex64(1i)))
		ok(a.Load(r.ctx, at("ours")))
	})
	numpy(t, dir, `f = open("ours", "rb"); got = [np.load(f).tolist() for _ in range(4)]; assert got == [list(range(8)), 7, 2.5, 1j] and not f.read(), got`)
}

// A meddler is a context that does something to a file once Load has begun to fill the array.
type meddler struct {
	context.Context
	meddle func()
}

func (m meddler) Err() error {
	m.meddle()
	return nil
}

func TestAFileThatChangesDuringLoad(t *testing.T) {
	testenv.Linux(t)
	path := filepath.Join(t.TempDir(), "a.npy")
	run(t, 1, func(r *rank) {
		const cells = 8 << 20
		a := array[byte](r, dist.Axis{Len: cells})
		load := func(change func() error) error {
			copy(a.Local(), bytes.Repeat([]byte{1}, cells))
			ok(a.Save(r.ctx, path))
			ok(os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute))) // as the clock of files is coarse
			clear(a.Local())
			once := sync.OnceValue(change)
			return a.Load(meddler{r.ctx, func() {
				if a.Local()[0] == 1 {
					ok(once())
				}
			}}, path)
		}
		refused(load(func() error { return os.Truncate(path, cells-1) }), nil, "changed while it was read")
		refused(load(func() error { return os.WriteFile(path, make([]byte, cells+128), 0o644) }), nil, "changed while it was read")
		ok(load(func() error { return errors.Join(os.WriteFile(path+".new", nil, 0o644), os.Rename(path+".new", path)) }))
		prints(bytes.Count(a.Local(), []byte{1}), fmt.Sprint(cells))
	})
}

func TestRefusedSavesWriteNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.npy")
	run(t, 3, func(r *rank) {
		arrays := []*dist.Array[int]{array[int](r, ring), array[int](r, ring)}
		refused(arrays[r.me/2].Save(r.ctx, path), gex.ErrMismatch, "rank 2 passed")
		refused(arrays[0].Save(r.ctx, fmt.Sprint(path, r.me)), gex.ErrMismatch, "a.npy0", "a.npy1")
		refused(arrays[0].Save(r.ctx, filepath.Join(dir, "absent", "a.npy")), fs.ErrNotExist, "absent")
		refused(arrays[0].Save(r.ctx, dir), nil, "no regular file")
		refused(arrays[0].Save(r.ctx, ""), nil, "empty")
		refused(array[[2]int](r, ring).Save(r.ctx, path), errors.ErrUnsupported, "[2]int")
		refused(array[mk.BFloat16](r, ring).Save(r.ctx, path), errors.ErrUnsupported, "BFloat16")

		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if r.me == 1 {
			cancel()
		}
		refused(arrays[0].Save(ctx, path), nil, "canceled")
	})
	prints(names(dir), "[]")
}

func TestSaveKeepsLinksAndPermissions(t *testing.T) {
	testenv.Linux(t)
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	ok(os.MkdirAll(at("store/inner"), 0o755))
	ok(errors.Join(os.Symlink("store/inner", at("folder")), os.Symlink("../a.npy", at("store/inner/link")), os.Symlink("loop", at("loop"))))
	run(t, 2, func(r *rank) {
		a := array[int](r, ring)
		for _, mode := range []fs.FileMode{0o640, 0o606} { // at first the link dangles
			if ok(a.Save(r.ctx, at("folder/link"))); r.me == 0 {
				ok(os.Chmod(at("store/a.npy"), mode))
			}
			ok(a.Save(r.ctx, at("folder/link")))
			prints(must(os.Lstat(at("store/a.npy"))).Mode(), mode.String())
		}
		refused(a.Save(r.ctx, at("loop")), nil, "symbolic links")
	})
	prints(must(os.Readlink(at("folder/link"))), "../a.npy")
	prints(names(at("store")), "[a.npy inner]")
}

func TestFilesTakeBoundedMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.npy")
	run(t, 1, func(r *rank) {
		a := array[float64](r, dist.Axis{Len: 2}, dist.Axis{Len: 2 << 20, Block: 1})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ok(a.Save(r.ctx, path))
		ok(a.Load(r.ctx, path))
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 10<<20 {
			t.Errorf("saving and loading 32 MiB allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
		}
	})
}
