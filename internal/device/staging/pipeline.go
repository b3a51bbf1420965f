package staging

import (
	"cmp"

	"github.com/gogex/gogex/internal/sys/raw"
)

// MaxDepth is the most chunks of one transfer that are under way.
const MaxDepth = 6

// A Pipeline describes a transfer that passes through host memory in chunks.
type Pipeline struct {
	Pool  *Pool
	Bytes int

	// Chunk is the size of the chunks. The default gives enough of them to overlap, each large enough to repay a call
	// of the driver.
	Chunk int
	// Width is the bytes of room for each byte of a chunk, for work that gathers several buffers. The default is 1.
	Width int
	// Backward starts at the end, as a copy must if its destination overlaps the end of its source.
	Backward bool
	// Direct, if not nil, is an end of the transfer that is in host memory already. It then serves as the room.
	Direct []byte
}

// ChunkFor returns the default size of a transfer's chunks.
func ChunkFor(bytes int) int { return min(max(raw.RoundUp(bytes/8, 4096), 256<<10), StageBytes) }

// A Chunk is the bytes of a transfer from At up to End, with the host memory through which they pass.
type Chunk struct {
	At, End int
	Room    []byte
}

// Run reads each chunk into its room and then writes it, with up to depth chunks under way. A third of those are read
// ahead. read and write start their step, in the order of the chunks, and wait finishes one. The zero E is a step that
// has succeeded. Run starts nothing after it has seen a failure, and returns once all that it started has finished.
func Run[E any](p Pipeline, depth int, read, write func(Chunk) E, wait func(E) error) (err error) {
	type slot struct {
		stage Stage
		chunk Chunk
		step  E
	}
	var slots [MaxDepth]slot
	finish := func(s *slot) error {
		step := s.step
		s.step = *new(E)
		return wait(step)
	}
	p.Chunk, p.Width = cmp.Or(p.Chunk, ChunkFor(p.Bytes)), max(p.Width, 1)
	chunks, lead := (p.Bytes+p.Chunk-1)/p.Chunk, depth/3
	for i := 0; i < chunks+lead && err == nil; i++ {
		if s := &slots[i%depth]; i < chunks {
			if err = finish(s); err != nil {
				break
			}
			s.chunk = p.chunk(i, &s.stage)
			s.step = read(s.chunk)
		}
		if i >= lead {
			s := &slots[(i-lead)%depth]
			if err = finish(s); err == nil {
				s.step = write(s.chunk)
			}
		}
	}
	for i := range depth {
		err = cmp.Or(err, finish(&slots[i]))
		slots[i].stage.Release()
	}
	return err
}

// Each is Run for chunks that cannot overlap. They all have the same room, and step does the whole of each.
func (p Pipeline) Each(step func(Chunk) error) error {
	return Run(p, 1, step, func(Chunk) error { return nil }, func(err error) error { return err })
}

// chunk takes the stage at its first use. Only the last chunk is short, so later ones fit.
func (p Pipeline) chunk(i int, stage *Stage) Chunk {
	c := Chunk{At: i * p.Chunk, End: min((i+1)*p.Chunk, p.Bytes)}
	if p.Backward {
		c.At, c.End = p.Bytes-c.End, p.Bytes-c.At
	}
	if p.Direct != nil {
		c.Room = p.Direct[c.At:c.End]
		return c
	}
	bytes := (c.End - c.At) * p.Width
	if stage.Bytes == nil {
		*stage = p.Pool.Get(bytes)
	}
	c.Room = stage.Bytes[:bytes]
	return c
}
