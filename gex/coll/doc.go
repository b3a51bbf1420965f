// Package coll has collectives on slices and single values. Each on slices has an NB form, which advances in the background.
//
// Buffers. dst may be src, or where their lengths differ the shorter may be this rank's block of the longer; any
// other overlap is an error. A buffer that a rank does not need is untouched and may be nil. Length 0 is allowed.
// Slices that lie in a segment on every member move without staging.
//
// Refusals. A call with bad arguments returns an error at once, changes no buffer, and keeps its place in the team's
// order. If every member's call in that place was refused, and all are the same collective, the team stays whole.
// Otherwise it is a mismatch like any other.
//
// One answer. A reduction over ranks [lo, hi) is reduce(lo, mid) op reduce(mid, hi), where mid-lo is the largest
// power of two strictly below hi-lo. So teams of equal size give the same bits, NaN payloads aside, on every rank
// and for every length, algorithm and conduit. 16-bit floats are combined as float32 and rounded once, to nearest
// even. Avg divides the sum once, as Go's / does, and the mean of integers is exact even if their sum would not fit
// the type. Min and Max treat NaN and signed zero as Go's min and max do. Sum and Prod of integers wrap.
// A complex product rounds each of its four terms to float64, so no processor fuses them, and Avg divides each part.
//
// No silent mismatch. No member accepts data from a call that differs in collective, type, length, operation, root
// or counts. It gets gex.ErrMismatch, which shows both calls, and the team is broken. A member that had already
// finished, such as a broadcast's root, gets the error from a later collective: at the latest Barrier or Close.
// Any collective may synchronise its members.
package coll
