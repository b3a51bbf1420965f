package mk_test

import (
	"fmt"
	"log"

	"github.com/gogex/gogex/mk"
)

// The toy device keeps its memory in byte slices that only its hooks can reach.
func init() {
	bytesOf := func(s mk.Span) []byte {
		if host := s.Host(); host != nil {
			return host
		}
		return s.Memory.State.([]byte)[s.Offset:][:s.Bytes]
	}
	mk.Register(&mk.Class{
		Name:   "toy",
		Count:  func() (int, error) { return 2, nil },
		Format: func(d mk.Device) string { return fmt.Sprint("toy:", d.Index) },
		Alloc: func(_ mk.Device, bytes int) (mk.Memory, error) {
			return mk.Memory{State: make([]byte, bytes)}, nil
		},
		Copy: func(_ mk.Device, dst, src mk.Span) error {
			copy(bytesOf(dst), bytesOf(src))
			return nil
		},
	})
}

func ExampleRegister() {
	kind, err := mk.Open("toy:1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind, kind.Close())
	// Output: toy:1 <nil>
}
