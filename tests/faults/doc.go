// Package faults tests what a job does and says when a rank dies, stops, stalls or is cut off, with real processes.
package faults
