// Package cluster tests jobs under the launchers that clusters already have: Slurm, Open MPI's and MPICH's mpirun,
// torchrun, Grid Engine, OAR, and the environment alone. Each is the real program, started and stopped by the tests.
package cluster
