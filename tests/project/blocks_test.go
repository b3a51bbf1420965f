package project

import (
	"context"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

const (
	scopeDir     = "tests/project/testdata/blocks"
	patternsPage = "docs/memory-model.md"
	patternHead  = "func(ctx context.Context, c *gex.Client, me int, data *gex.Array[int], flag *gex.Array[uint64], " +
		"device *gex.Array[int], s *mk.Stream, pinned mk.Buf[int])"
)

var (
	importLine  = regexp.MustCompile(`(?m)^import .*$`)
	packageMain = regexp.MustCompile(`(?m)^package main$`)
	declaration = regexp.MustCompile(`^(//.*\n)*(func|type) `)
)

// TestGoBlocks builds every Go block of the docs into one binary. It runs the whole programs under gexrun, and the
// memory model's patterns, which must do what their first word says. TestTutorial builds the tutorial's blocks.
func TestGoBlocks(t *testing.T) {
	t.Parallel()
	var all []block
	for _, page := range pages(t) {
		for _, b := range blocks(t, page) {
			if b.language == "go" && (page != tutorialPage || b.file == "") {
				all = append(all, b)
			}
		}
	}
	binary := buildBlocks(t, all)
	for _, b := range all {
		switch {
		case packageMain.MatchString(b.text):
			if out, err := runBlock(t, b, testenv.Build(t, "cmd/gexrun"), "-n", "2", binary); err != nil || out == "" {
				t.Errorf("%v ended with %v and printed:\n%s", b, err, out)
			}
		case b.page == patternsPage:
			checkPattern(t, b, binary)
		}
	}
}

func checkPattern(t *testing.T, b block, binary string) {
	run := func() (string, error) { return runBlock(t, b, binary, "-test.run=^TestPattern$") }
	// A wrong pattern may get the right answer by luck, so it has many tries to show itself.
	failsWith := func(symptom string) {
		var out string
		for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
			if out, _ = run(); strings.Contains(out, symptom) {
				return
			}
		}
		t.Errorf("%v never printed %q; the last time:\n%s", b, symptom, out)
	}
	switch {
	case strings.HasPrefix(b.text, "// Right"):
		if out, err := run(); err != nil || !strings.Contains(out, "PASS") {
			t.Errorf("%v ended with %v and printed:\n%s", b, err, out)
		}
	case strings.HasPrefix(b.text, "// Wrong"):
		failsWith("wrong value")
	case !strings.HasPrefix(b.text, "// Racy"):
		t.Errorf("%v must open with // Right, // Wrong or // Racy", b)
	case race.Enabled:
		failsWith("DATA RACE")
	}
}

func runBlock(t *testing.T, b block, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = t.TempDir() // a program may write files
	cmd.Env = append(os.Environ(), "BLOCK="+b.String(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// buildBlocks compiles blocks into the package in scopeDir. Line directives make the compiler name the page.
func buildBlocks(t *testing.T, all []block) (binary string) {
	t.Helper()
	files := map[string]string{}
	var imports, code strings.Builder
	for i, b := range all {
		at := fmt.Sprintf("\n//line /%v\n", b)
		if packageMain.MatchString(b.text) {
			name := fmt.Sprint("program", i)
			files[name+"/main.go"] = at + packageMain.ReplaceAllString(b.text, "package "+name) + "var Main = main\n"
			fmt.Fprintf(&imports, "import %q;", testenv.Module+"/"+scopeDir+"/"+name)
			fmt.Fprintf(&code, "func init() { programs[%q] = %s.Main }\n", b, name)
			continue
		}
		for _, line := range importLine.FindAllString(b.text, -1) {
			imports.WriteString(line + "\n")
		}
		switch text := importLine.ReplaceAllString(b.text, ""); {
		case declaration.MatchString(text):
			code.WriteString(at + text)
		case b.page == patternsPage:
			fmt.Fprintf(&code, "func init() { patterns[%q] = %s {%s%s} }\n", b, patternHead, at, text)
		default:
			fmt.Fprintf(&code, "func _() error {%s%s%s; panic(0) }\n", at, text, useVariables(text))
		}
	}
	scope := read(t, scopeDir+"/blocks_test.go")
	files["blocks_test.go"] = strings.Replace(scope, "\nimport (", "\n"+imports.String()+"import (", 1) + code.String()

	dir, replace := t.TempDir(), map[string]string{}
	for name, text := range files {
		replace[scopeDir+"/"+name] = filepath.Join(dir, name)
		write(t, filepath.Join(dir, name), text)
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	write(t, filepath.Join(dir, "overlay.json"), string(overlay))
	binary = filepath.Join(dir, "blocks")
	cmd := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", fmt.Sprint("-race=", race.Enabled),
		"-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, "./"+scopeDir)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("the docs' Go blocks do not compile in the scope of %s: %v\n%s", scopeDir, err, out)
	}
	return binary
}

// useVariables returns statements that use each variable that a fragment declares, since it may end before it does.
func useVariables(fragment string) (uses string) {
	expr, _ := parser.ParseExprFrom(token.NewFileSet(), "", "func() {\n"+fragment+"}", 0)
	function, ok := expr.(*ast.FuncLit)
	if !ok {
		return "" // the compiler will say why
	}
	for _, statement := range function.Body.List {
		if assignment, ok := statement.(*ast.AssignStmt); ok && assignment.Tok == token.DEFINE {
			for _, left := range assignment.Lhs {
				if name, ok := left.(*ast.Ident); ok && name.Name != "_" {
					uses += "_ = " + name.Name + ";"
				}
			}
		}
	}
	return uses
}
