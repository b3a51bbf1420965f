package main

func (g *ghostUpdate) corrupt() { g.array.Local()[0]++ }
