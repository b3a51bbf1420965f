// Package ofi is the conduit over libfabric, for Slingshot, EFA and Omni-Path. Package gex imports it, which registers it
// on Linux.
//
// A rank has two reliable-datagram endpoints, and asks no order of either. One carries messages, which are numbered, and
// are copied through the conduit's own buffers. The other carries RMA. A message waits at its sender for the transfers
// that it must follow.
//
// There are two because closing an endpoint is the only way that libfabric gives to stop what is under way, as Drop must.
// So Drop closes the second, and a new epoch begins, with a new address and new keys that the dropped peer is never told.
// Ranks transfer only within one epoch. One that hears of a later epoch enters it too, and starts its transfers again. No
// write from an earlier epoch can land after that, since its target has been closed.
//
// One lock guards all of an endpoint, and is not held while the sink runs, a segment is pinned, or the second is closed.
package ofi
