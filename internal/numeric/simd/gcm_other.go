//go:build !amd64

package simd

func gcmLevels() []*gcmLevel { return nil }

// With no level, nothing calls these.

func gcmExpand(*gcmSchedule, *[16]byte)     {}
func (*gcmLevel) seal(*gcmSchedule, []Text) {}
func (*gcmLevel) open(*gcmSchedule, []Text) {}
