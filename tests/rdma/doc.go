// Package rdma tests long collectives on an adapter, and runs the TestIBV of tests/conformance. Go gives a package ten
// minutes, and the emulated guest would take nearly half of that one's.
package rdma
