package rma

import (
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/pieces"
)

// A pieceGroup is the entries of an indexed transfer that have the same two segments, in their order. Its places are the
// starts of those.
type pieceGroup struct {
	dst, src place
	set      pieces.Set
}

// groupPieces checks an indexed copy of n elements of the given size from each src[i] to dst[i], and groups its entries.
// It keeps neither list. An error names the operation and the entry. There is no group if there are no bytes.
func (st *SegmentTable) groupPieces(operation string, dst, src []Addr, n, size int) ([]pieceGroup, error) {
	if _, err := st.checkLists(operation, dst, src, n, size); err != nil {
		return nil, err
	}
	return st.group(operation, dst, src, n*size)
}

// checkLists also reports whether any entry is on a device.
func (st *SegmentTable) checkLists(operation string, dst, src []Addr, n, size int) (onDevice bool, err error) {
	if len(dst) != len(src) {
		return false, fmt.Errorf("gex: %s: dst has %d entries and src has %d, so entry %d has no partner",
			operation, len(dst), len(src), min(len(dst), len(src)))
	}
	to, err := st.checkList(operation, "dst", dst, n, size)
	if err != nil {
		return false, err
	}
	from, err := st.checkList(operation, "src", src, n, size)
	return to.onDevice || from.onDevice, err
}

// A checkedList is what the check of a list has found.
type checkedList struct {
	onDevice   bool // some entry is
	oneSegment bool // leading would count all
}

func (st *SegmentTable) checkList(operation, name string, list []Addr, n, size int) (checked checkedList, err error) {
	if n < 0 || n > MaxOffset/max(size, 1)/max(len(list), 1) {
		return checked, fmt.Errorf("gex: %s of %d elements for each entry of %s: %w (the length is negative or overflows)",
			operation, n, name, errs.ErrBounds)
	}
	for i := 0; i < len(list); {
		a := list[i]
		desc := st.Mapped(a, uintptr(n*size))
		if desc == nil {
			if desc, err = st.resolve(a, n*size); err != nil {
				return checked, fmt.Errorf("gex: %s: entry %d of %s, %s at %w", operation, i, name, elements(n), wordError(a, max(size, 1), err))
			}
		}
		checked.onDevice = checked.onDevice || desc.device != nil
		end := i + within(list[i:], desc.size-uint64(n*size))
		checked.oneSegment, i = i == 0 && desc.size <= 1<<32, end
	}
	return checked, nil
}

// within returns how many entries, from the first on, lie in one segment at offsets up to last. The first does.
func within(list []Addr, last uint64) (n int) {
	segment := list[0].Segment
	for ; n+4 <= len(list); n += 4 { // with one branch for four
		e := (*[4]Addr)(list[n:])
		others := (e[0].Segment ^ segment) | (e[1].Segment ^ segment) | (e[2].Segment ^ segment) | (e[3].Segment ^ segment)
		if others != 0 || max(uint64(e[0].Offset), uint64(e[1].Offset), uint64(e[2].Offset), uint64(e[3].Offset)) > last {
			break
		}
	}
	for n < len(list) && list[n].Segment == segment && uint64(list[n].Offset) <= last {
		n++
	}
	return n
}

// leading returns how many entries, from the first on, lie in the same 4 GiB of one segment.
func leading(list []Addr) int {
	first := list[0]
	for i, a := range list {
		if a.Segment != first.Segment || (a.Offset^first.Offset)>>32 != 0 {
			return i
		}
	}
	return len(list)
}

func offsetsOf(list []Addr) pieces.Offsets[int64] {
	return pieces.Offsets[int64]{First: &list[0].Offset, Step: int(unsafe.Sizeof(list[0]))}
}

// group is for lists that have been checked. An empty list beside the other stands for a slice that has the pieces end
// to end, and gives zero places.
func (st *SegmentTable) group(operation string, dst, src []Addr, bytes int) (groups []pieceGroup, err error) {
	entries := max(len(dst), len(src))
	if entries*bytes == 0 {
		return nil, nil
	}
	entry := func(list []Addr, i int) Addr {
		if len(list) == 0 {
			return Addr{Offset: int64(i * bytes)}
		}
		return list[i]
	}
	start := func(id SegmentID) (p place) {
		if id != 0 && err == nil {
			p.addr.Segment = id
			if p.desc, err = st.desc(id); err != nil { // it has closed since the check
				err = fmt.Errorf("gex: %s: %v: %w", operation, id, err)
			}
		}
		return p
	}
	var lists [][]pieces.Pair
	index, last, g := map[[2]SegmentID]int{}, [2]SegmentID{}, 0
	for i := range entries {
		to, from := entry(dst, i), entry(src, i)
		if key := [2]SegmentID{to.Segment, from.Segment}; key != last {
			var known bool
			if g, known = index[key]; !known {
				g, index[key] = len(groups), len(groups)
				groups, lists = append(groups, pieceGroup{dst: start(key[0]), src: start(key[1])}), append(lists, nil)
			}
			if last = key; i == 0 {
				lists[0] = make([]pieces.Pair, 0, entries) // most transfers have one group
			}
		}
		lists[g] = append(lists[g], pieces.Pair{Dst: int(to.Offset), Src: int(from.Offset)})
	}
	if err != nil {
		return nil, err
	}
	for g, list := range lists {
		groups[g].set = pieces.List(bytes, list)
	}
	return groups, nil
}

// Indexed adds an indexed put from local, or else a get to it, of n elements for each entry. If any is bad, none is done.
func (b *Batch) Indexed(put bool, list []Addr, local []byte, n int) {
	operation, listName, localName, dst, src := "indexed put", "dst", "src", list, []Addr(nil)
	if !put {
		operation, listName, localName, dst, src = "indexed get", "src", "dst", nil, list
	}
	size := int(b.Elem)
	checked, err := b.Table.checkList(operation, listName, list, n, size)
	bytes := n * size
	switch {
	case err != nil:
		b.Fail(err)
	case len(local) != len(list)*bytes:
		b.Fail(unevenSlice(operation, listName, localName, len(list), len(local)/size, n))
	case checked.onDevice || bytes > maxPacked:
		b.addGroups(operation, dst, src, local, bytes)
	case bytes == 0:
	case checked.oneSegment:
		b.listInSegment(put, list, local, bytes)
	default:
		for len(list) > 0 {
			n := leading(list)
			b.listInSegment(put, list[:n], local[:n*bytes], bytes)
			list, local = list[n:], local[n*bytes:]
		}
	}
}

// listInSegment adds short entries that have been checked, and that leading has counted, on the host.
func (b *Batch) listInSegment(put bool, list []Addr, local []byte, bytes int) {
	if len(list) >= leastDescribed {
		switch desc := b.Table.known(list[0].Segment); {
		case desc == nil: // it has closed since the check
		case !desc.pin():
			b.packList(put, desc, list, local, bytes)
			return
		default:
			if put {
				pieces.CopyListed(desc.all(), local, bytes, len(list), offsetsOf(list), pieces.Offsets[int64]{})
			} else {
				pieces.CopyListed(local, desc.all(), bytes, len(list), pieces.Offsets[int64]{}, offsetsOf(list))
			}
			desc.meter.Count(engine.Mapped, len(local))
			desc.Unpin()
			return
		}
	}
	for i, a := range list {
		if put {
			b.PutCopy(a, local[i*bytes:][:bytes])
		} else {
			b.Get(local[i*bytes:][:bytes], a)
		}
	}
}

func unevenSlice(operation, listName, localName string, entries, length, n int) error {
	where := fmt.Sprintf("%s left over for entry %d, which is missing", elements(length-entries*n), entries)
	if length < entries*n {
		where = fmt.Sprintf("too few for entry %d", length/n)
	}
	return fmt.Errorf("gex: %s: %w: %s has %d entries of %s, and %s has %s: %s",
		operation, errs.ErrBounds, listName, entries, elements(n), localName, elements(length), where)
}

// CopyIndexed adds an indexed copy of n elements for each entry. If any is bad, none is done.
func (b *Batch) CopyIndexed(dst, src []Addr, n int) {
	const operation = "indexed copy"
	onDevice, err := b.Table.checkLists(operation, dst, src, n, int(b.Elem))
	if err != nil {
		b.Fail(err)
		return
	}
	bytes := n * int(b.Elem)
	for !onDevice && bytes <= maxPacked && len(src) > 0 { // what is mapped gains nothing from a group
		from := b.Table.Mapped(src[0], uintptr(bytes))
		if from == nil {
			break
		}
		n := 1
		for n < len(src) && src[n].Segment == src[0].Segment && dst[n].Segment == dst[0].Segment {
			n++
		}
		b.copyFromMapped(operation, dst[:n], src[:n], from, bytes)
		dst, src = dst[n:], src[n:]
	}
	b.addGroups(operation, dst, src, nil, bytes)
}

// copyFromMapped adds short entries that have been checked, between the same two segments on the host.
func (b *Batch) copyFromMapped(operation string, dst, src []Addr, from *SegmentDesc, bytes int) {
	if len(src) < leastDescribed {
		for i := range src {
			b.Copy(dst[i], src[i], bytes)
		}
		return
	}
	if to := b.Table.Mapped(dst[0], uintptr(bytes)); to != nil && from.pin() {
		pieces.CopyListed(to.all(), from.all(), bytes, len(src), offsetsOf(dst), offsetsOf(src))
		if from.Unpin(); !to.Closed() {
			return
		}
	}
	b.addGroups(operation, dst, src, nil, bytes)
}

// addGroups is for lists that have been checked. local stands for one that is nil.
func (b *Batch) addGroups(operation string, dst, src []Addr, local []byte, bytes int) {
	groups, err := b.Table.group(operation, dst, src, bytes)
	b.Fail(err)
	for _, g := range groups {
		switch {
		case g.dst.onDevice() && g.src.desc == nil:
			b.startPieces(operation, g.dst, slicePlace(local), g.set)
		case g.src.onDevice() && g.dst.desc == nil:
			b.startPieces(operation, slicePlace(local), g.src, g.set)
		case g.dst.onDevice() || g.src.onDevice():
			b.startPieces(operation, g.dst, g.src, g.set)
		case g.src.desc == nil:
			b.putHostPieces(g.dst.desc, local, g.set)
		case g.dst.desc == nil:
			b.getHostPieces(local, g.src.desc, g.set)
		default:
			b.copyHostPieces(g.dst.desc, g.src.desc, g.set)
		}
	}
}
