package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

const root = "../.."

// layers lists the packages from the top down. One may import from its own row and from those below.
// A name that ends in a slash stands for everything under it.
var layers = [][]string{
	{"cmd/", "examples/", "tests/", "bench/", "internal/device/fused/fusedtest", "internal/testing/ptx"},
	{"gex/clique", "gex/ccl", "gex/coll", "gex/rpc", "gex/msg", "gex/dist", "gex/dist/", "gex/gextest", "mk/mktest", "conduit/conduittest", "mk/all"},
	{"gex"},
	{"internal/device/comm"},
	{"internal/core/fabric", "internal/core/membership"},
	{"internal/diag/deadlock"},
	{"internal/diag/stall"},
	{"internal/diag/observe"},
	{"internal/coll/collective"},
	{"internal/coll/match"},
	{"internal/core/rma"},
	{"internal/core/engine"},
	{"internal/core/pending"},
	{"am"},
	{"conduit", "conduit/smp", "conduit/udp", "conduit/ibv", "conduit/ofi"},
	{
		"cuda", "hip", "ze", "mk/opencl", "mk/emu", "mk/cnrt", "mk/xpu", "internal/device/gpu", "internal/device/kernels",
		"internal/testing/doubles", "internal/device/gpu/gputest", "internal/device/vendorlib",
	},
	{"internal/device/memkind", "internal/device/fused", "internal/device/words"},
	{"mk"},
	{"internal/device/pieces", "internal/device/pieces/piecestest", "internal/device/private", "internal/device/staging"},
	{
		"internal/bootstrap", "internal/bootstrap/", "internal/numeric/simd", "internal/sys/dl",
		"internal/sys/shm", "internal/numeric/elem", "internal/sys/machine", "internal/core/extent", "internal/sys/race", "internal/sys/raw",
		"internal/sys/reassembly",
		"conduit/ofi/internal/libfabric",
		"conduit/ibv/internal/verbs", "internal/core/group", "conduit/udp/internal/reliable", "internal/sys/doorbell",
		"internal/diag/trace", "internal/diag/survey", "internal/diag/peek",
		"internal/testing/testenv", "internal/testing/testnet", "internal/testing/testslurm", "internal/testing/testbatch",
		"internal/testing/testguest", "internal/testing/testguest/",
	},
	{"internal/core/wire", "internal/sys/serial", "internal/core/settings", "internal/core/timeouts", "internal/core/errs", "internal/diag/benchfmt", "internal/diag/warn", "internal/core/version", "internal/testing/surface", "internal/testing/surface/"},
}

// layerOf returns a package's row in layers, or -1.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(row []string) bool {
		return slices.ContainsFunc(row, func(name string) bool {
			return pkg == name || strings.HasSuffix(name, "/") && strings.HasPrefix(pkg, name)
		})
	})
}

// moduleImports returns the imports of each Go file in the module, whatever its build constraints.
func moduleImports(t *testing.T) map[string][]string {
	t.Helper()
	imports := map[string][]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			_, noModule := os.Stat(path.Join(root, name, "go.mod"))
			if noModule == nil || entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".") {
				return fs.SkipDir
			}
		}
		if path.Ext(name) != ".go" {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		imports[name] = nil
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imports[name] = append(imports[name], imported)
		}
		return nil
	})
	if err != nil || len(imports) == 0 {
		t.Fatalf("read %d Go files: %v", len(imports), err)
	}
	return imports
}

func TestImportsPointDown(t *testing.T) {
	for file, imports := range moduleImports(t) {
		layer := layerOf(path.Dir(file))
		if layer < 0 {
			t.Errorf("%s: package %s is in no row: add it to layers", file, path.Dir(file))
			continue
		}
		if strings.HasSuffix(file, "_test.go") {
			continue // a test may drive its package from above
		}
		for _, imported := range imports {
			pkg, ours := strings.CutPrefix(imported, testenv.Module+"/")
			if to := layerOf(pkg); ours && to >= 0 && to < layer {
				t.Errorf("%s imports %s, which is above it", file, pkg)
			}
		}
	}
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	for file, imports := range moduleImports(t) {
		if !strings.HasPrefix(file, "examples/") || strings.HasSuffix(file, "_test.go") || path.Base(path.Dir(file)) == "exampletest" {
			continue
		}
		for _, imported := range imports {
			if strings.HasPrefix(imported, testenv.Module+"/internal/") {
				t.Errorf("%s imports %s, which no user can", file, imported)
			}
		}
	}
}

func TestProductShipsNoDouble(t *testing.T) {
	for file, imports := range moduleImports(t) {
		if slices.Contains(imports, testenv.Module+"/internal/testing/doubles") && !strings.HasSuffix(file, "_test.go") &&
			path.Dir(file) != "internal/device/gpu/gputest" {
			t.Errorf("%s imports the doubles", file)
		}
	}
}

func TestNothingUsesCgo(t *testing.T) {
	for file, imports := range moduleImports(t) {
		if slices.Contains(imports, "C") {
			t.Errorf("%s uses cgo", file)
		}
	}
}

// The launcher must run on any host that it is copied to, so it may not be linked to libc, as net or purego would have it.
func TestLauncherStandsAlone(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", testenv.Module+"/cmd/gexrun").CombinedOutput()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		if pkg == testenv.Module+"/gex" || pkg == "net" || strings.HasPrefix(pkg, "github.com/ebitengine/purego") {
			t.Errorf("cmd/gexrun depends on %s", pkg)
		}
	}
}

// builtIn is the conduits of this module.
var builtIn = regexp.MustCompile(`\b(smp|udp|ibv|ofi)\b`)

func TestCoreNamesNoConduit(t *testing.T) {
	for file, imports := range moduleImports(t) {
		core := strings.HasPrefix(file, "gex/") || strings.HasPrefix(file, "internal/") && !strings.HasPrefix(file, "internal/testing/") ||
			path.Dir(file) == "conduit"
		// One file registers them and fills the fields of Stats that bear their names. The other is the settings' help.
		if !core || strings.HasSuffix(file, "_test.go") || file == "gex/conduits.go" || file == "internal/core/settings/table.go" {
			continue
		}
		source, err := parser.ParseFile(token.NewFileSet(), path.Join(root, file), nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(source) {
			if literal, ok := node.(*ast.BasicLit); ok && builtIn.MatchString(literal.Value) { // import paths too
				t.Errorf("%s names a conduit in %s", file, literal.Value)
			}
		}
		if i := slices.IndexFunc(imports, func(pkg string) bool { return strings.HasPrefix(pkg, testenv.Module+"/conduit/") }); i >= 0 {
			t.Errorf("%s imports %s", file, imports[i])
		}
	}
}

// A conduit that exports nothing can only be imported for its registration, and nothing can switch on its types.
func TestConduitsStandApart(t *testing.T) {
	for file, imports := range moduleImports(t) {
		parts := strings.Split(file, "/")
		if parts[0] != "conduit" || len(parts) < 3 || parts[1] == "conduittest" || strings.HasSuffix(file, "_test.go") {
			continue
		}
		allowed := []string{"conduit/" + parts[1] + "/", "internal/sys/", "internal/numeric/"}
		for _, imported := range imports {
			pkg, ours := strings.CutPrefix(imported, testenv.Module+"/")
			if ours && pkg != "conduit" && pkg != "mk" && !slices.ContainsFunc(allowed, func(dir string) bool { return strings.HasPrefix(pkg, dir) }) {
				t.Errorf("%s imports %s, and may reach the runtime only through package conduit", file, pkg)
			}
		}
		source, err := parser.ParseFile(token.NewFileSet(), path.Join(root, file), nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		isMethod := func(d ast.Decl) bool { f, ok := d.(*ast.FuncDecl); return ok && f.Recv != nil }
		if source.Decls = slices.DeleteFunc(source.Decls, isMethod); len(parts) == 3 && ast.FileExports(source) {
			t.Errorf("%s exports a name", file)
		}
	}
}
