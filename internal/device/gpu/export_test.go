//go:build linux && !gex_portable

package gpu

// FollowedGraphs returns the number of graphs for whose end something still waits.
func (d *Device) FollowedGraphs() int {
	d.graphs.mu.Lock()
	defer d.graphs.mu.Unlock()
	return len(d.graphs.live)
}
