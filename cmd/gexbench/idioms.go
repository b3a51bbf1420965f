package main

var idiomBenchmarks = []benchmark{}
