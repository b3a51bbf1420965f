package main

var patchBenchmarks = []benchmark{}
