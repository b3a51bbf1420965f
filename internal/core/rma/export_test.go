package rma

// AwaitProxy waits for the proxy operations that have arrived whole.
func (st *SegmentTable) AwaitProxy() { st.proxy.running.Wait() }
