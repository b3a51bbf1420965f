package ze

import (
	"cmp"
	"errors"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/mk"
)

func copyPieces(a mk.CopyPiecesArgs) error {
	l := kernels.NewPiecesLaunch(a, kernels.Warp)
	if !l.Addressed() {
		return errors.ErrUnsupported
	}
	if a.Stream != nil {
		return a.Stream.(*stream).copyPieces(&l)
	}
	return deviceOf(a.Device).copyPiecesNow(&l)
}

func (s *stream) copyPieces(l *kernels.PiecesLaunch) error {
	if s.module.handle == 0 {
		return errors.ErrUnsupported
	}
	k, err := s.kernel(kernels.CopyPieces)
	if err != nil {
		return err
	}
	values := l.Values()
	return s.launch(k, l.Blocks(int(k.groupSize)), values[:])
}

// copyPiecesNow needs a compute engine that no stream can stop, as the copy engine runs no kernels.
func (d *device) copyPiecesNow(l *kernels.PiecesLaunch) error {
	d.module.once.Do(func() { d.module.build(d) })
	d.choosing.Lock()
	defer d.choosing.Unlock()
	engine, found := d.idleEngine(d.groups[d.compute].numQueues)
	if !found {
		return errors.ErrUnsupported
	}
	s := d.packers[engine]
	if s == nil {
		s = &stream{device: d, engine: engine, kernels: map[string]kernel{}}
		if err := s.createList(); err != nil {
			return err
		}
		d.packers[engine] = s
	}
	refusal := s.copyPieces(l)
	done, err := s.record() // even work that was refused may have begun
	if err != nil {
		return err
	}
	return cmp.Or(done.wait(), d.events.put(done), refusal)
}

// idleEngine returns a compute engine that has no stream. Which one the program's own list is on cannot be known.
func (g *gpu) idleEngine(engines uint32) (engine uint32, found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for engine = engines; engine > 0 && g.ownLists.Load() == 0; engine-- {
		if g.streams[engine-1] == 0 {
			return engine - 1, true
		}
	}
	return 0, false
}

func (d *device) destroyPackers() (err error) {
	for _, s := range d.packers {
		err = errors.Join(err, call(api.CommandListDestroy, s.list), s.destroyKernels())
	}
	return err
}
