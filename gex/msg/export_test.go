package msg

// WithRoom sets the room for each sender, so that a few messages fill it.
func WithRoom(bytes int) Option { return func(o *options) { o.room = bytes } }

const LeastRoom = leastRoom
