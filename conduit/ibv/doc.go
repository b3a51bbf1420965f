// Package ibv is the conduit over InfiniBand and RoCE. Package gex imports it, which registers it on Linux.
//
// At start-up the ranks probe which of their ports reach one another, and each keeps one or two as its rails.
//
// Two ranks have one reliable connection, made on first contact by hellos between their datagram endpoints. It carries
// both lanes, and RDMA. All connections of a rail receive into one shared queue, which is always drained: a request that
// cannot be handled yet is deferred, and keeps its sender's credit meanwhile. So replies are never stuck behind requests.
//
// Locks are taken in this order: a peer's, then any one of the others.
package ibv
