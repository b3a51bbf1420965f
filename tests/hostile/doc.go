// Package hostile tests that device collectives survive what a real driver does to a program: calls that take the
// context's lock and wait for the device, and hardware queues that streams share and fill.
package hostile
