package match

// Any stands for every member, or every tag.
const Any = -1

// A pattern is a member and a tag, either of which may be Any.
type pattern struct{ member, tag int }

// wider returns the patterns that match a message's own.
func (p pattern) wider() [4]pattern {
	return [4]pattern{p, {Any, p.tag}, {p.member, Any}, {Any, Any}}
}

// An index keeps items in a list for each pattern, oldest first. An item may be in several, and leaves any in constant time.
type index[T any] struct {
	lists  map[pattern]*list[T] // none is empty
	spare  []*list[T]
	recent [4]*list[T] // by which parts are Any. They spare a stream of like messages the map
}

// find returns a pattern's list, or nil.
func (ix *index[T]) find(p pattern) *list[T] {
	if len(ix.lists) == 0 {
		return nil
	}
	recent := &ix.recent[uint64(p.member)>>63<<1|uint64(p.tag)>>63]
	if in := *recent; in == nil || in.pattern != p || in.first == nil {
		*recent = ix.lists[p]
	}
	return *recent
}

// maxSpare is how many empty lists are kept for reuse.
const maxSpare = 64

type list[T any] struct {
	pattern     pattern
	first, last *link[T]
	len         int
}

// A link is an item's place in one list.
type link[T any] struct {
	prev, next *link[T]
	list       *list[T] // nil while it is in none
	item       *T
	serial     uint64
}

// add puts an item behind those with lower serials. That is nearly always last, and else near the front.
func (ix *index[T]) add(p pattern, l *link[T], item *T, serial uint64) {
	in := ix.find(p)
	if in == nil {
		in = ix.open(p)
	}
	*l = link[T]{prev: in.last, list: in, item: item, serial: serial}
	if in.last != nil && in.last.serial > serial {
		for l.next = in.first; l.next.serial < serial; {
			l.next = l.next.next
		}
		l.prev = l.next.prev
	}
	*in.after(l.prev), *in.before(l.next) = l, l
	in.len++
}

func (ix *index[T]) open(p pattern) (in *list[T]) {
	if n := len(ix.spare); n > 0 {
		in, ix.spare = ix.spare[n-1], ix.spare[:n-1]
	} else {
		in = new(list[T])
	}
	if ix.lists == nil {
		ix.lists = map[pattern]*list[T]{}
	}
	in.pattern, ix.lists[p] = p, in
	return in
}

// after returns the pointer to what follows l, or to the first if l is nil.
func (in *list[T]) after(l *link[T]) **link[T] {
	if l == nil {
		return &in.first
	}
	return &l.next
}

func (in *list[T]) before(l *link[T]) **link[T] {
	if l == nil {
		return &in.last
	}
	return &l.prev
}

// remove takes links out of their lists, if they are in any.
func (ix *index[T]) remove(links ...link[T]) {
	for i := range links {
		l := &links[i]
		in := l.list
		if in == nil {
			continue
		}
		*in.after(l.prev), *in.before(l.next) = l.next, l.prev
		in.len--
		if *l = (link[T]{}); in.first != nil {
			continue
		}
		if delete(ix.lists, in.pattern); len(ix.spare) < maxSpare {
			ix.spare = append(ix.spare, in)
		}
	}
}

// first returns the oldest item of a pattern, or nil.
func (ix *index[T]) first(p pattern) *T {
	if in := ix.find(p); in != nil {
		return in.first.item
	}
	return nil
}

// each visits the item of every link, in no order. visit may remove the one that it is given.
func (ix *index[T]) each(visit func(*T)) {
	for _, in := range ix.lists {
		for l := in.first; l != nil; {
			item := l.item
			l = l.next
			visit(item)
		}
	}
}
