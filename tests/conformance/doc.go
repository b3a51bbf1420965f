// Package conformance checks the public API's promises on every conduit. It holds only tests.
//
// TestConformance runs each case on each row of a table of configurations, at several job sizes. A row's ranks are
// real processes under gexrun, each a copy of the test binary, or goroutines made by gex.InitAll. One job runs case
// after case, and a new one starts after a failure. Cases use nothing but the public API.
// Rows between hosts, and TestNetworks, run over ssh on a test network, which needs root.
//
//	go test ./tests/conformance -run 'Conformance/messages/n=4/rma'
//
// GOGEX_TEST_SEED repeats a run's random choices; a failure prints the seed. GOGEX_TEST_DEADLINE is how long a case
// may take before every rank prints its stacks (default 1m). GOGEX_TEST_CHECKS is the number of random programs that
// each rank runs in a model test (default 6).
package conformance
