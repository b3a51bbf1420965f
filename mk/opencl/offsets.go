package opencl

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A kernel's pointer is a whole cl_mem, and a sub-buffer can start only at the device's alignment. So the source is
// changed: each pointer becomes a base and an offset in bytes, which the kernel adds before its own code.

// withOffsets returns that source, and the name of its kernel.
func (s *signature) withOffsets(source string) (changed, name string, err error) {
	if s.localBytes > 0 {
		// OpenCL does not say what becomes of such variables when a kernel is called. On PoCL all groups share them.
		changed, err = s.edited(source)
		return changed, s.name, err
	}
	name = "gogex_" + s.name
	var declarations, values []string
	for i, p := range s.parameters {
		declaration, value := fmt.Sprintf("%s gogex_%d", p.typ, i), fmt.Sprintf("gogex_%d", i)
		if p.pointer() {
			declaration, value = p.shifted(i)
		}
		declarations, values = append(declarations, declaration), append(values, value)
	}
	attribute := ""
	if g := s.group; g[0] != 0 {
		attribute = fmt.Sprintf("__attribute__((reqd_work_group_size(%d, %d, %d)))", g[0], g[1], g[2])
	}
	return fmt.Sprintf("%s\n\n__kernel %s void %s(%s) { %s(%s); }\n", source, attribute, name,
		strings.Join(declarations, ", "), s.name, strings.Join(values, ", ")), name, nil
}

// shifted returns the parameters that stand for the pointer at an index, and the expression that gives it.
func (p parameter) shifted(index int) (declaration, value string) {
	return fmt.Sprintf("%s char *gogex_%d, ulong gogex_offset_%[2]d", p.space, index),
		fmt.Sprintf("(%s void *)(gogex_%d + gogex_offset_%[2]d)", p.space, index)
}

var ignored = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|//[^\n]*|(?s:/\*.*?\*/)`)

// A parameter declared as an array is a pointer, and a variable is not. The parentheses keep any further dimensions.
var array = regexp.MustCompile(`(\w+)\s*\[[^\]]*\]`)

// edited changes the kernel's own definition, where the pointers' declarations move into its body.
func (s *signature) edited(source string) (string, error) {
	bare := ignored.ReplaceAllStringFunc(source, func(text string) string { return strings.Repeat(" ", len(text)) })
	definitions := regexp.MustCompile(`\b`+regexp.QuoteMeta(s.name)+`\s*\(([^(){};#]*)\)\s*\{`).FindAllStringSubmatchIndex(bare, -1)
	var declarations []string
	if len(definitions) == 1 {
		declarations = strings.Split(bare[definitions[0][2]:definitions[0][3]], ",")
	}
	if len(declarations) != len(s.parameters) {
		return "", errors.New("it has local memory, and its definition is not written out once, without macros")
	}
	var prologue strings.Builder
	for i, p := range s.parameters {
		if p.pointer() {
			declaration, value := p.shifted(i)
			fmt.Fprintf(&prologue, " %s = %s;", array.ReplaceAllString(declarations[i], "(*$1)"), value)
			declarations[i] = declaration
		}
	}
	at := definitions[0]
	return source[:at[2]] + strings.Join(declarations, ", ") + ") {" + prologue.String() + source[at[1]:], nil
}
