// Package streams tests copies, signals and waits in a stream's order between real processes: while the program blocks its
// driver, in graphs, and when a sender is lost. Package conformance has their ordinary behaviour.
package streams
