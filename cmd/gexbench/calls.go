package main

var callBenchmarks = []benchmark{}
