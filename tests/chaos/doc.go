// Package chaos kills, stops and partitions the ranks of small jobs at moments that a seed chooses. No job may hang,
// compute a wrong value, disagree about a shrunk team or leave anything behind. GOGEX_TEST_CHAOS=FIRST-LAST gives the
// seeds.
package chaos
