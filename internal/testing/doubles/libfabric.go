package doubles

import (
	"path/filepath"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// LibfabricHeaders returns the folder of libfabric's headers, which are of version 1.17.
func LibfabricHeaders(t testing.TB) string {
	t.Helper()
	return filepath.Dir(debianHeader(t, "/usr/include/rdma/fabric.h", "libfabric-dev"))
}

func libfabricRecipe(t testing.TB) recipe {
	return recipe{
		soname: "libfabric.so.1", sources: []string{"libfabric.cc"}, headers: []string{LibfabricHeaders(t) + "/fabric.h"}, flags: []string{"-ldl"},
	}
}

// Libfabrics are the names that [Libfabric] takes: provider tcp of Debian's library and of conda-forge's, and the two
// providers that testdata/libfabric.cc makes of the latter.
var Libfabrics = []string{"1.17", "2.x", "cxi", "efa"}

// Libfabric returns the NAME=value pairs under which a child's conduit ofi uses one of [Libfabrics].
func Libfabric(t testing.TB, name string) []string {
	t.Helper()
	if name == "1.17" {
		return []string{"GEX_OFI_PROVIDER=tcp", "LD_LIBRARY_PATH=" + filepath.Dir(testenv.Library(t, "libfabric.so.1", "libfabric1"))}
	}
	library := testenv.FromSetup(t, "libfabric", "lib/libfabric.so.1")
	if name == "2.x" {
		return []string{"GEX_OFI_PROVIDER=tcp", "LD_LIBRARY_PATH=" + filepath.Dir(library)}
	}
	return append(build(t, "libfabric").variables(), "GEX_OFI_PROVIDER="+name, "GOGEX_OFI_AS="+name, "GOGEX_OFI_REAL="+library, "SLINGSHOT_VNIS=17,4")
}
