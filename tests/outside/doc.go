// Package outside checks that a class can be written in another module. It holds only tests.
//
// That module is in testdata: package disk is a class with only the required hooks, and ring is a program that uses it.
// After a change to this module's requirements, run go mod tidy there.
package outside
