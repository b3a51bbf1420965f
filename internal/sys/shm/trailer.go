package shm

// CreateSegment is Create for a segment.
func CreateSegment(name string, size int) (*Region, error) { return Create(name, size) }

// MapSegment is Map for a region from CreateSegment.
func MapSegment(fd, size int) (*Region, error) { return Map(fd, size) }
