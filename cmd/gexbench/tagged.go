package main

var taggedBenchmarks = []benchmark{}
