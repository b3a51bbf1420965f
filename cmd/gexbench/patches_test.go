package main

func (a *accumulate) corrupt() { a.dst[len(a.dst)-1]++ }
func (p *patch) corrupt()      { p.field()[0]++ }
