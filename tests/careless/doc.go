// Package careless runs random programs in which calls are refused, cancelled, repeated, skipped, left unwaited and
// closed out of order, and ranks leave early. Each rank logs its calls, and a serial model then reads the logs: a nil
// error must mean the right data, and the job must end. The flag -seeds=FIRST-LAST gives the programs.
package careless
