package ptx

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A Kernel is a decoded entry. Machines on several goroutines may share it.
type Kernel struct {
	name      string
	lines     []string // of the module
	code      []instruction
	registers []register // with the constants set
	files     sync.Pool

	parameterBytes, sharedBytes, mostThreads int
}

func (k *Kernel) quote(line int32) string {
	return fmt.Sprintf("line %d (%s)", line, strings.Join(strings.Fields(k.lines[max(line-1, 0)]), " "))
}

type compiler struct {
	*Kernel
	line      int32
	declared  map[string]bool    // the prefixes of numbered registers
	scopes    []map[string]int32 // other registers, by the braces that they are in, where they hide any of their name
	names     map[string]int32   // registers and variables; a variable is a constant, its address in its space
	constants map[uint64]int32
	labels    map[string]int32
	jumps     map[int]string
}

// Compile decodes one entry of a module.
func Compile(module, entry string) (k *Kernel, err error) {
	c := compiler{
		Kernel:   &Kernel{name: entry, lines: strings.Split(module, "\n"), registers: make([]register, specials), mostThreads: 1024},
		declared: map[string]bool{}, constants: map[uint64]int32{0: zero}, labels: map[string]int32{}, jumps: map[int]string{},
		names: map[string]int32{"%tid.x": tid, "%ntid.x": ntid, "%ctaid.x": ctaid, "%nctaid.x": nctaid},
	}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case fault:
			k, err = nil, fmt.Errorf("%s: %w", c.quote(c.line), p.error)
		default:
			panic(p)
		}
	}()
	ours, other, depth := false, false, 0
	for i, line := range c.lines {
		line, _, _ = strings.Cut(line, "//")
		c.line, line = int32(i+1), strings.TrimSpace(line)
		switch _, name, isEntry := strings.Cut(line, ".entry "); {
		case isEntry:
			name, _, _ = strings.Cut(name, "(")
			ours, other = name == entry, name != entry
			continue
		case other:
		default:
			for statement := range strings.SplitSeq(line, ";") {
				c.statement(statement)
			}
		}
		depth += strings.Count(line, "{") - strings.Count(line, "}")
		if depth == 0 && line == "}" {
			if other = false; ours {
				c.link()
				return c.Kernel, nil
			}
		}
	}
	return nil, errors.New("no entry " + entry)
}

func reject(format string, args ...any) { panic(fault{fmt.Errorf(format, args...)}) }

func (c *compiler) statement(text string) {
	rest := strings.TrimLeft(text, "{}) \t")
	for _, r := range text[:len(text)-len(rest)] {
		switch last := len(c.scopes) - 1; {
		case r == '{':
			c.scopes = append(c.scopes, map[string]int32{})
		case r == '}' && last >= 0:
			c.scopes = c.scopes[:last]
		}
	}
	switch text = rest; {
	case text == "":
	case text[0] == '.':
		c.directive(text)
	case strings.HasSuffix(text, ":"):
		if _, twice := c.labels[text]; twice {
			reject("a second label of this name")
		}
		c.labels[text] = int32(len(c.code))
	default:
		c.instruction(text)
	}
}

var variable = regexp.MustCompile(`^\.(?:param|shared)\s+(?:\.align (\d+)\s+)?\.[bsuf](8|16|32|64)\s+([\w$]+)(?:\[(\d+)\])?,?$`)

func (c *compiler) directive(text string) {
	switch words := split(text); {
	case words[0] == ".version", words[0] == ".target", words[0] == ".pragma", words[0] == ".minnctapersm", text == ".address_size 64":
	case words[0] == ".maxntid" && len(words) > 1:
		c.mostThreads = int(integer(words[1]))
	case words[0] == ".reg" && len(words) > 2:
		for _, name := range words[2:] {
			if prefix, _, numbered := strings.Cut(name, "<"); numbered && len(c.scopes) == 1 {
				c.declared[prefix] = true
			} else if !numbered && len(c.scopes) > 0 {
				c.scopes[len(c.scopes)-1][name] = c.newRegister(register{})
			} else {
				reject("unknown place for registers")
			}
		}
	case variable.MatchString(text):
		v, used := variable.FindStringSubmatch(text), &c.sharedBytes
		if words[0] == ".param" {
			used = &c.parameterBytes
		}
		size := int(integer(v[2]) / 8)
		align := max(size, int(integer(cmp.Or(v[1], "1"))))
		if v[4] != "" {
			size *= int(integer(v[4]))
		}
		at := (*used + align - 1) / align * align
		c.names[v[3]], *used = c.constant(uint64(at)), at+size
	default:
		reject("unknown directive")
	}
}

func split(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' || r == ',' })
}

func (c *compiler) link() {
	c.emit(instruction{kind: exit})
	for i, label := range c.jumps {
		target, ok := c.labels[label+":"]
		if c.line = c.code[i].line; !ok {
			reject("unknown label")
		}
		c.code[i].d = target
	}
}

func integer(text string) uint64 {
	digits, negative := strings.CutPrefix(strings.TrimSuffix(text, "U"), "-")
	base := 10
	if len(digits) > 2 && digits[0] == '0' && strings.Contains("xXfFdD", digits[1:2]) { // 0f and 0d give a float's bits
		digits, base = digits[2:], 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		reject("unknown operand %q", text)
	}
	if negative {
		return -n
	}
	return n
}

func (c *compiler) newRegister(r register) int32 {
	c.registers = append(c.registers, r)
	return int32(len(c.registers) - 1)
}

func (c *compiler) constant(value uint64) int32 {
	if _, ok := c.constants[value]; !ok {
		c.constants[value] = c.newRegister(register{value, constant})
	}
	return c.constants[value]
}

func (c *compiler) operand(text string) int32 {
	for _, scope := range slices.Backward(c.scopes) {
		if r, ok := scope[text]; ok {
			return r
		}
	}
	if r, ok := c.names[text]; ok {
		return r
	}
	if text != "_" && !c.declared[strings.TrimRight(text, "0123456789")] {
		return c.constant(integer(text))
	}
	c.names[text] = c.newRegister(register{})
	return c.names[text]
}

// result is an operand that is written.
func (c *compiler) result(text string) int32 {
	r := c.operand(text)
	if r < specials || c.registers[r].stamp == constant {
		reject("%s is not a register", text)
	}
	return r
}
