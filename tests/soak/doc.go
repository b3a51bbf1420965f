// Package soak runs mixed traffic between hosts under loss, for as long as GOGEX_TEST_SOAK says. Every value is
// checked, and what each rank holds at the end is compared with what it held early on.
package soak
