package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist/internal/npy"
	"github.com/gogex/gogex/gex/dist/internal/replace"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// One member does all the I/O, so hosts need not share a file system. It has two chunks: one is in a transfer while the
// other is written or read.
const clerk, chunkBytes = 0, 2 << 20

// Save is collective. It writes the array, without its ghosts, as one .npy file on the host of the team's rank 0. The file
// has all that the members stored or completed before their calls. The elements are bools or numbers other than mk.BFloat16.
//
// A file that exists is replaced only once the new one is whole and on the disk, and keeps its permissions. If path is a
// symbolic link, its target is replaced. All members get the same error, and one about the file leaves the team whole.
func (a *Array[T]) Save(ctx context.Context, path string) error { return a.SaveWith(ctx, path) }

// SaveWith is Save that also stores some bools or numbers, such as the step and the time, for [Array.LoadWith]. Members pass
// the same types, and the values of the team's rank 0 are stored. They follow the array in the same file, so the two are
// replaced together. Each is a .npy record, which numpy.load reads next from an open file.
func (a *Array[T]) SaveWith(ctx context.Context, path string, values ...any) error {
	const call = collective.Save
	header, extra, err := a.meet(ctx, call, path, values)
	if err != nil {
		return err
	}
	t := a.grid.team
	var file *replace.File
	if t.Rank() == clerk {
		if file, err = replace.Create(path); err == nil {
			defer file.Discard()
			err = a.write(ctx, file, header, encodeValues(extra))
		}
	}
	// A member that has given up may have changed its cells while they were read, so all must still be here.
	if err = agree(ctx, t, call, err); err == nil {
		if t.Rank() == clerk {
			err = file.Commit()
		}
		err = agree(ctx, t, call, err)
	}
	if err != nil {
		return fmt.Errorf("gex: %v of %s to %s: %w", call, a.name, path, err)
	}
	return nil
}

// Load is collective. It fills the array from a .npy file on the host of the team's rank 0, which any number of ranks or NumPy
// may have written, in either order and either byte order. It changes no ghosts.
//
// A file that is cut short, or has another shape or type, is refused before any cell changes. All members get the same error,
// which is fs.ErrNotExist to errors.Is if the folder exists and the file does not, and the team stays whole. If the disk
// fails, the file is written to or a context ends while the cells are being read, some of them have changed.
func (a *Array[T]) Load(ctx context.Context, path string) error { return a.LoadWith(ctx, path) }

// LoadWith is Load that also sets, on every member, some variables to the values that [Array.SaveWith] has stored. It takes their
// addresses, in the same order. A file with fewer values or other types is refused. If LoadWith fails, no variable changes.
func (a *Array[T]) LoadWith(ctx context.Context, path string, pointers ...any) error {
	const call = collective.Load
	want, extra, err := a.meet(ctx, call, path, pointers)
	if err != nil {
		return err
	}
	var packed []byte
	for _, v := range extra {
		packed = append(packed, v.memory...)
	}
	t := a.grid.team
	if t.Rank() == clerk {
		err = a.read(ctx, path, want, extra, packed)
	}
	if err = agree(ctx, t, call, err); err == nil && len(packed) > 0 {
		err = coll.Broadcast(ctx, t, packed, clerk)
	}
	if err != nil {
		return fmt.Errorf("gex: %v of %s from %s: %w", call, a.name, path, err)
	}
	for _, v := range extra {
		packed = packed[copy(v.memory, packed):]
	}
	return nil
}

// Shape is collective. It returns the shape of a .npy file on the host of the team's rank 0, so that a program can make the
// array to load it into. It refuses a file that no Load would take.
func Shape(ctx context.Context, t *gex.Team, path string) ([]int, error) {
	const call = collective.Shape
	if t == nil {
		return nil, call.Wrap(errNilTeam)
	}
	err := compare(ctx, t, call, path, fmt.Sprintf("%q", path))
	if err != nil {
		return nil, err
	}
	var shape struct {
		lengths vector
		axes    int
	}
	if t.Rank() == clerk {
		var file *npy.File
		if file, err = open(path); err == nil {
			if shape.axes, err = copy(shape.lengths[:], file.Shape), file.Close(); shape.axes == 0 || len(file.Shape) > MaxAxes {
				err = fmt.Errorf("the file has %d axes, and an array has 1 to %d", len(file.Shape), MaxAxes)
			}
		}
	}
	if err = agree(ctx, t, call, err); err == nil {
		shape, err = coll.BroadcastVal(ctx, t, shape, clerk)
	}
	if err != nil {
		return nil, fmt.Errorf("gex: %v of %s: %w", call, path, err)
	}
	return shape.lengths[:shape.axes], nil
}

// meet is the start of a Save or a Load. It returns the header and the values that the array's file has.
func (a *Array[T]) meet(ctx context.Context, call collective.Kind, path string, given []any) (npy.Header, []value, error) {
	if a == nil || a.grid == nil {
		return npy.Header{}, nil, call.Wrap(errNilArray)
	}
	values, failure := valuesOf(given, call == collective.Load)
	var with string
	for _, v := range values {
		with += " and one " + v.String()
	}
	if failure = cmp.Or(a.usable(), failure); failure != nil {
		with += " (refused for bad arguments)"
	}
	shown := fmt.Sprintf("%q and %s (number %d)%s", path, a.name, a.id, with)
	if err := compare(ctx, a.grid.team, call, fmt.Sprintf("%d %q%s", a.id, path, with), shown); err != nil {
		return npy.Header{}, nil, err
	}
	t, ok := fileType(reflect.TypeFor[T]())
	if !ok && failure == nil {
		failure = fmt.Errorf("%w: a .npy file holds bools and numbers, and has no type for %s; "+
			"give each field an array, or the array one more axis", errors.ErrUnsupported, elem.Of[T]().Name)
	}
	return npy.Header{Type: t, Shape: a.Shape()}, values, call.Wrap(failure)
}

// open keeps fs.ErrNotExist for a file that Save could make. A program takes that error for a fresh start, and would otherwise
// hear of a mistyped folder only when its results cannot be saved.
func open(path string) (*npy.File, error) {
	file, err := npy.Open(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	target, _, failure := replace.Follow(path)
	if dir, _ := filepath.Split(target); dir != "" {
		if _, missing := os.Stat(dir); missing != nil {
			failure = fmt.Errorf("the folder %s does not exist; make it, or correct the path", dir)
		}
	}
	return nil, cmp.Or(failure, err)
}

func (a *Array[T]) write(ctx context.Context, file *replace.File, header npy.Header, trailer []byte) error {
	ready := header.Encode()
	b, buffers := a.grid.team.Client().NewBatch(), a.buffers()
	for box := range chunks(header.Shape, len(buffers[0]), false) {
		chunk := buffers[0][:box.Len()]
		a.transfer(b, get, box, denseStrides(box, false), chunk, 0)
		b.Flush()
		_, err := file.Write(ready)
		if err = errors.Join(err, a.complete(ctx, b)); err != nil {
			return err
		}
		ready, buffers[0], buffers[1] = raw.Bytes(chunk), buffers[1], buffers[0]
	}
	for _, last := range [][]byte{ready, trailer} {
		if _, err := file.Write(last); err != nil {
			return err
		}
	}
	return file.Sync()
}

func (a *Array[T]) read(ctx context.Context, path string, want npy.Header, values []value, packed []byte) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := cmp.Or(file.Matches(want), readValues(file, values, packed)); err != nil {
		return err
	}
	b, buffers := a.grid.team.Client().NewBatch(), a.buffers()
	for box := range chunks(want.Shape, len(buffers[0]), file.Fortran) {
		chunk := buffers[0][:box.Len()]
		_, err = io.ReadFull(file, raw.Bytes(chunk))
		if err = errors.Join(err, a.complete(ctx, b)); err != nil {
			break
		}
		file.ToNative(raw.Bytes(chunk))
		a.transfer(b, put, box, denseStrides(box, file.Fortran), chunk, 0)
		b.Flush()
		buffers[0], buffers[1] = buffers[1], buffers[0]
	}
	if err == nil {
		err = a.complete(ctx, b)
	}
	if err = cmp.Or(file.Unchanged(), err); err != nil {
		return fmt.Errorf("some cells may have been overwritten: %w", err)
	}
	return nil
}

func (a *Array[T]) buffers() [2][]T {
	n := max(min(a.Bounds().Len(), chunkBytes/elem.Of[T]().Size), 1)
	return [2][]T{make([]T, n), make([]T, n)}
}

// complete waits for a chunk's transfer, which needs no other member's program. It returns why the next should not start.
func (a *Array[T]) complete(ctx context.Context, b *gex.Batch) error {
	if err := b.Wait(ctx); err != nil {
		b.Event() // the error is passed on
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return core(a.grid.team).Broken()
}

// chunks cuts a shape into boxes of at most so many cells, in the order in which a file has them. It reuses the box.
func chunks(shape []int, most int, firstFastest bool) iter.Seq[Box] {
	return func(yield func(Box) bool) {
		box, order := newBox(len(shape)), make([]int, len(shape)) // the axes, slowest first
		steps, counts := make([]int, len(shape)), make([]int, len(shape))
		for i := range slices.Backward(order) {
			if order[i] = i; firstFastest {
				order[i] = len(shape) - 1 - i
			}
			length := shape[order[i]]
			if length == 0 {
				return
			}
			steps[i] = min(length, most)
			counts[i], most = (length+steps[i]-1)/steps[i], max(most/length, 1)
		}
		index, zeros := make([]int, len(shape)), make([]int, len(shape))
		for more := true; more; more = advance(index, zeros, counts) {
			for i, k := range order {
				box.Lo[k], box.Hi[k] = index[i]*steps[i], min((index[i]+1)*steps[i], shape[k])
			}
			if !yield(box) {
				return
			}
		}
	}
}
