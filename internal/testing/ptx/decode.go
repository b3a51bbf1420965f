package ptx

import (
	"slices"
	"strings"
)

type kind uint8

const (
	compute kind = iota // d = f(a, b, c)
	move                // d = a
	choose              // d = c ? a : b
	branch              // to d
	loadParameter
	load   // values = [a+offset]
	store  // [a+offset] = values
	atomic // values[0] = [a+offset], which becomes f(that, b, c)
	fence
	barrier // d = f(threads whose a is true, all threads)
	exit
)

type instruction struct {
	kind kind
	semantics
	space      space
	guard      int32
	d, a, b, c int32
	line       int32
	unless     uint64 // the guard's value that skips it
	f          function
	*transfer
}

type transfer struct {
	number number
	offset uint64
	values []int32
}

// A statement is an instruction's text. Decoding takes each modifier that it knows, and none may be left.
type statement struct {
	opcode    string
	modifiers []string
	operands  []string // a vector's are one each
	vector    int      // the operand that opens one, or -1
}

// take removes the first modifier that is among some, and returns it.
func (s *statement) take(among ...string) string {
	for i, m := range s.modifiers {
		if slices.Contains(among, m) {
			s.modifiers = slices.Delete(s.modifiers, i, i+1)
			return m
		}
	}
	return ""
}

func (s *statement) need(among ...string) string {
	m := s.take(among...)
	if m == "" {
		reject("unknown form: it needs one of %v", among)
	}
	return m
}

func (s *statement) count(operands int) {
	if len(s.operands) != operands {
		reject("unknown form: it needs %d operands", operands)
	}
}

func (c *compiler) emit(in instruction) {
	in.line = c.line
	c.code = append(c.code, in)
}

func (c *compiler) instruction(text string) {
	words, first := split(text), len(c.code)
	guard, guarded := strings.CutPrefix(words[0], "@")
	if guarded && len(words) > 1 {
		words = words[1:]
	}
	name := strings.Split(words[0], ".")
	s := &statement{opcode: name[0], modifiers: name[1:], vector: -1}
	for _, word := range words[1:] {
		if word[0] == '{' {
			s.vector = len(s.operands)
		}
		if word = strings.Trim(word, "{}"); word != "" {
			s.operands = append(s.operands, word)
		}
	}
	if c.decode(s); len(s.modifiers) > 0 {
		reject("unknown modifier .%s", s.modifiers[0])
	}
	for i := first; guarded && i < len(c.code); i++ {
		if c.code[i].guard = c.result(strings.TrimPrefix(guard, "!")); guard[0] == '!' {
			c.code[i].unless = 1
		}
	}
}

var scopes = map[string]scope{"cta": cta, "gpu": gpu, "gl": gpu, "sys": sys}

func (c *compiler) decode(s *statement) {
	switch s.opcode {
	case "ld", "st", "atom":
		c.transfer(s)
	case "fence":
		s.take("sc", "acq_rel")
		c.emit(instruction{kind: fence, semantics: semantics{scope: scopes[s.need("cta", "gpu", "sys")]}})
	case "membar":
		c.emit(instruction{kind: fence, semantics: semantics{scope: scopes[s.need("cta", "gl", "sys")]}})
	case "bar":
		c.barrier(s)
	case "bra":
		s.take("uni")
		s.count(1)
		c.jumps[len(c.code)] = s.operands[0]
		c.emit(instruction{kind: branch})
	case "ret", "exit":
		c.emit(instruction{kind: exit})
	case "nanosleep": // may sleep for no time
		s.need("u32")
	case "mov":
		c.move(s)
	case "selp":
		s.number("bsuf")
		c.apply(s, choose, 3, nil)
	case "cvta":
		window := map[string]uint64{"shared": sharedWindow}[s.need("global", "shared")]
		if s.need("u64"); s.take("to") != "" {
			window = -window
		}
		c.apply(s, compute, 1, func(a, _, _ uint64) uint64 { return a + window })
	default:
		sources, f := arithmetic(s)
		c.apply(s, compute, sources, f)
	}
}

func (c *compiler) apply(s *statement, k kind, sources int, f function) {
	s.count(1 + sources)
	var from [3]int32
	for i := range sources {
		from[i] = c.operand(s.operands[1+i])
	}
	c.emit(instruction{kind: k, d: c.result(s.operands[0]), a: from[0], b: from[1], c: from[2], f: f})
}

// move also packs and unpacks two halves.
func (c *compiler) move(s *statement) {
	half := s.number("bsufp").bits / 2
	switch s.vector {
	case -1:
		c.apply(s, move, 1, nil)
	case 1:
		c.apply(s, compute, 2, func(a, b, _ uint64) uint64 { return a&ones(half) | b<<half })
	default:
		s.count(3)
		from := c.operand(s.operands[2])
		c.emit(instruction{kind: move, d: c.result(s.operands[0]), a: from})
		c.emit(instruction{d: c.result(s.operands[1]), a: from, f: func(a, _, _ uint64) uint64 { return a >> half }})
	}
}

func (c *compiler) barrier(s *statement) {
	in := instruction{kind: barrier}
	if s.need("sync", "red") == "sync" {
		s.count(1)
	} else {
		s.count(3)
		s.need("pred")
		in.d, in.a, s.operands = c.result(s.operands[0]), c.operand(s.operands[2]), s.operands[1:]
		in.f = map[string]function{
			"and": func(votes, all, _ uint64) uint64 { return truth(votes == all) },
			"or":  func(votes, _, _ uint64) uint64 { return truth(votes > 0) },
		}[s.need("and", "or")]
	}
	if s.operands[0] != "0" {
		reject("unknown barrier")
	}
	c.emit(in)
}

func (c *compiler) transfer(s *statement) {
	in := instruction{transfer: &transfer{number: s.number("bsuf")}}
	in.space = map[string]space{"global": global, "shared": shared}[s.take("global", "shared")]
	elements := map[string]int{"": 1, "v2": 2, "v4": 4}[s.take("v2", "v4")]
	if in.number.bits*elements > 8*cellBytes {
		reject("unknown form: too wide")
	}
	address, values, operand := elements, 0, c.result
	switch s.opcode {
	case "ld":
		s.count(elements + 1)
		if in.kind = load; s.take("param") != "" {
			in.kind = loadParameter
		} else {
			in.semantics = s.semantics("acquire")
		}
	case "st":
		s.count(elements + 1)
		in.kind, in.semantics, address, values, operand = store, s.semantics("release"), 0, 1, c.operand
	default:
		order := s.take("relaxed", "acquire", "release", "acq_rel")
		in.kind, in.semantics = atomic, semantics{gpu, strings.HasPrefix(order, "acq"), order == "release" || order == "acq_rel"}
		if named := s.take("cta", "gpu", "sys"); named != "" {
			in.scope = scopes[named]
		}
		var sources int
		sources, in.f = update(s, in.number)
		s.count(2 + sources)
		in.b, in.c = c.operand(s.operands[2]), c.operand(s.operands[1+sources])
	}
	for _, text := range s.operands[values:][:elements] {
		in.values = append(in.values, operand(text))
	}
	base, offset, has := strings.Cut(strings.Trim(s.operands[address], "[]"), "+")
	if in.a = c.operand(base); has {
		in.offset = integer(offset)
	}
	c.emit(in)
}

// semantics decodes those of a load or store, which may have one ordering.
func (s *statement) semantics(ordering string) semantics {
	switch m := s.take("volatile", "relaxed", ordering); m {
	case "":
		return semantics{}
	case "volatile":
		return semantics{scope: sys}
	default:
		return semantics{scopes[s.need("cta", "gpu", "sys")], m == "acquire", m == "release"}
	}
}
