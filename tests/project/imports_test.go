package project

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testenv"
)

const root = "../.."

// layers lists the packages from the top down. One may import from its own row and from those below.
// A name that ends in a slash stands for everything under it.
var layers = [][]string{
	{"cmd/", "examples/", "tests/"},
	{"gex/clique", "gex/ccl", "gex/coll", "gex/rpc", "gex/gextest", "mk/mktest", "mk/all"},
	{"gex"},
	{"internal/comm"},
	{"internal/fabric", "internal/verdict"},
	{"internal/deadlock"},
	{"internal/stall"},
	{"internal/observe"},
	{"internal/collective"},
	{"internal/rma"},
	{"internal/engine"},
	{"am"},
	{"internal/conduit", "internal/conduit/smp", "internal/conduit/udp", "internal/conduit/ibv"},
	{
		"cuda", "hip", "ze", "mk/opencl", "mk/emu", "mk/cnrt", "mk/xpu", "internal/gpu", "internal/kernels",
		"internal/doubles", "internal/gpu/gputest", "internal/unified",
	},
	{"mk"},
	{
		"internal/boot", "internal/boot/pmix", "internal/launch", "internal/simd", "internal/dl", "internal/memkind",
		"internal/shm", "internal/elem", "internal/machine", "internal/extent", "internal/race", "internal/raw",
		"internal/verbs", "internal/group", "internal/reliable", "internal/bell", "internal/boot/pmi", "internal/boot/mesh",
		"internal/seal", "internal/trace", "internal/survey", "internal/peek",
	},
	{"internal/wire", "internal/settings", "internal/errs", "internal/testenv", "internal/testnet", "internal/testslurm", "internal/testguest", "internal/testguest/", "internal/benchfmt", "internal/version", "internal/surface", "internal/surface/", "internal/hostfile"},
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
		if slices.Contains(imports, testenv.Module+"/internal/doubles") && !strings.HasSuffix(file, "_test.go") &&
			path.Dir(file) != "internal/gpu/gputest" {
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
