module example.com/outside

go 1.26.0

require github.com/gogex/gogex v0.0.0

require (
	github.com/ebitengine/purego v0.11.3 // indirect
	github.com/flynn/noise v1.1.0 // indirect
	github.com/gofrs/flock v0.13.0 // indirect
	github.com/vmihailenco/msgpack/v5 v5.4.1 // indirect
	github.com/vmihailenco/tagparser/v2 v2.0.0 // indirect
	golang.org/x/crypto v0.62.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/term v0.49.0 // indirect
)

replace github.com/gogex/gogex => ../../..

// The tests build these with package tcp added.
tool (
	github.com/gogex/gogex/cmd/gexinfo
	github.com/gogex/gogex/examples/heat
)
