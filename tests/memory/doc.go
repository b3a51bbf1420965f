// Package memory tests what becomes of a program that uses batches, pointers, slices and heap pieces past their
// time, or that runs short of memory.
package memory
