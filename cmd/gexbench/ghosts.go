package main

var ghostBenchmarks = []benchmark{}
