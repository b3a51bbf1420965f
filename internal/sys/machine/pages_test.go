package machine

import (
	"testing"
	"testing/fstest"
)

func TestHugePagesComeFromTheSystem(t *testing.T) {
	for _, c := range []struct {
		page        int
		size, shmem string
		want        HugePages
	}{
		{4 << 10, "2097152\n", "always within_size advise [never] deny force\n", HugePages{2 << 20, false}},
		{64 << 10, "536870912\n", "[always] within_size advise never deny force\n", HugePages{512 << 20, true}},
		{64 << 10, "16777216\n", "always [within_size] advise never deny force\n", HugePages{16 << 20, true}},
		{64 << 10, "2097152\n", "always within_size advise never deny [force]\n", HugePages{2 << 20, true}},
		{4 << 10, "", "", HugePages{2 << 20, false}},
		{16 << 10, "0\n", "always within_size [advise] never deny force\n", HugePages{32 << 20, false}},
		{64 << 10, "3000000\n", "always", HugePages{512 << 20, false}},
	} {
		folder := fstest.MapFS{}
		if c.size != "" {
			folder["hpage_pmd_size"], folder["shmem_enabled"] = &fstest.MapFile{Data: []byte(c.size)}, &fstest.MapFile{Data: []byte(c.shmem)}
		}
		if got := readHugePages(folder, c.page); got != c.want {
			t.Errorf("pages of %d bytes, %q and %q: got %+v, want %+v", c.page, c.size, c.shmem, got, c.want)
		}
	}
}
