package kernels_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/testing/ptx"
	"github.com/gogex/gogex/mk"
)

func compile(t testing.TB, module, entry string) *ptx.Kernel {
	t.Helper()
	k, err := ptx.Compile(module, entry)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func upload(m *ptx.Machine, name string, data []byte, skew int) uint64 {
	address := m.Alloc(name, len(data), skew, 0)
	m.Write(address, data)
	return address
}

func TestPTXReducesToTheHostsBits(t *testing.T) {
	for i, c := range fusedtest.Reductions {
		t.Run(fmt.Sprint(c.Type, "/", c.Op), func(t *testing.T) {
			t.Parallel()
			k, size := compile(t, kernels.PTX, kernels.Name(c.Type, mk.Op(c.Op))), c.Type.Size()
			r := rand.New(rand.NewPCG(uint64(i), 0))
			for sources := 1; sources <= mk.MaxSources; sources++ {
				for _, layout := range []string{"aligned", "in place", "skewed alike", "one skewed", "all skewed"} {
					m, elements := ptx.New(r.Uint64()), 1+r.IntN(max(160/size, 40))
					var skews [kernels.Buffers]int
					common, odd := size*(1+r.IntN(16/size-1)), r.IntN(1+sources)
					for j := range skews {
						if layout == "skewed alike" || layout == "one skewed" && j == odd {
							skews[j] = common
						} else if layout == "all skewed" {
							skews[j] = size * r.IntN(16/size)
						}
					}
					data := fusedtest.Samples(r, c.Type, sources, elements)
					var buffers [kernels.Buffers]uint64
					for j, source := range data {
						buffers[1+j] = upload(m, fmt.Sprint("source ", j), source, skews[1+j])
					}
					if buffers[0] = m.Alloc("dst", elements*size, skews[0], 0); layout == "in place" {
						buffers[0] = buffers[1+r.IntN(sources)]
					}
					arguments, _ := binary.Append(nil, binary.LittleEndian, buffers)
					arguments = binary.LittleEndian.AppendUint64(arguments, uint64(elements*size))
					arguments = binary.LittleEndian.AppendUint64(arguments, uint64(sources))
					m.NewStream(0).Launch(k, 1+r.IntN(3), 1+r.IntN(5), arguments)
					err := m.Run()
					if err == nil {
						got := m.Read(buffers[0], elements*size)
						err = cmp.Or(m.Run(), fusedtest.Compare(c.Type, got, fusedtest.Reduce(c.Type, c.Op, data, false)))
					}
					if err != nil {
						t.Fatalf("%d sources, %s: %v", sources, layout, err)
					}
				}
			}
		})
	}
}
