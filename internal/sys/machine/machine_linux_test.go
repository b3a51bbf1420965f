//go:build !gex_portable

package machine

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const v1Unlimited = "9223372036854771712"

// tree writes files under a new directory, whose name has a space, and returns it as mountinfo spells it.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "c groups")
	for name, text := range files {
		name = filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return strings.ReplaceAll(root, " ", `\040`)
}

func TestLimits(t *testing.T) {
	const (
		meminfo = "MemTotal:  9000 kB\nMemFree:  1 kB\nMemAvailable:    1000 kB\n"
		v2      = "1 0 0:1 / / rw - ext4 /dev/vda rw\n2 1 0:2 / ROOT rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
		hybrid  = "2 1 0:2 / ROOT/unified rw - cgroup2 cgroup2 rw\n3 1 0:3 / ROOT/cpuset rw - cgroup cgroup rw,cpuset\n" +
			"4 1 0:4 / ROOT/cpu rw - cgroup cgroup rw,cpu,cpuacct\n5 1 0:5 / ROOT/memory rw - cgroup cgroup rw,memory\n"
	)
	for _, c := range []struct {
		name, membership, mountinfo string
		files                       map[string]string
		quota                       float64
		memory                      int64
		limitedBy                   string // its end
	}{
		{name: "no cgroups", memory: 1000 << 10, limitedBy: "free memory"},
		{
			name: "v2 without limits", membership: "0::/a", mountinfo: v2,
			files:  map[string]string{"a/cpu.max": "max 100000", "a/memory.max": "max", "a/memory.high": "max"},
			memory: 1000 << 10, limitedBy: "free memory",
		},
		{
			name: "v2 with a tighter ancestor", membership: "0::/a/b:c", mountinfo: v2,
			files: map[string]string{
				"a/b:c/cpu.max": "400000 100000", "a/b:c/memory.max": "5000", "a/b:c/memory.current": "1000",
				"a/cpu.max": "75000 50000", "a/memory.max": "9000", "a/memory.current": "8000",
				"a/memory.stat": "file 7000\nshmem 6700\ninactive_file 200\nactive_file 100",
			},
			quota: 1.5, memory: 1300, limitedBy: "groups/a",
		},
		{
			name: "v2 in a namespace, throttled", membership: "0::/", mountinfo: v2,
			files: map[string]string{"cpu.max": "50000 100000", "memory.max": "9000", "memory.high": "4000", "memory.current": "1000"},
			quota: 0.5, memory: 3000, limitedBy: "groups",
		},
		{
			name: "v2 over its limit", membership: "0::/", mountinfo: v2,
			files:  map[string]string{"memory.max": "4000", "memory.current": "5000"},
			memory: 0, limitedBy: "groups",
		},
		{
			name: "v2 with more room than the host", membership: "0::/", mountinfo: v2,
			files:  map[string]string{"memory.max": "4000000", "memory.current": "5000"},
			memory: 1000 << 10, limitedBy: "free memory",
		},
		{
			name: "outside the namespace", membership: "0::/../other", mountinfo: v2,
			files:  map[string]string{"cpu.max": "50000 100000", "memory.max": "4000"},
			memory: 1000 << 10, limitedBy: "free memory",
		},
		{
			name: "v1 beside v2", membership: "4:cpuset:/x\n3:memory:/m/n\n2:cpu,cpuacct:/c/d\n0::/", mountinfo: hybrid,
			files: map[string]string{
				"unified/cpu.max": "1000 100000", "cpu/c/d/cpu.cfs_quota_us": "-1", "cpu/c/d/cpu.cfs_period_us": "100000",
				"cpu/c/cpu.cfs_quota_us": "250000", "cpu/c/cpu.cfs_period_us": "100000",
				"memory/m/n/memory.limit_in_bytes": v1Unlimited, "memory/m/memory.limit_in_bytes": "8000",
				"memory/m/memory.usage_in_bytes": "7000",
				"memory/m/memory.stat":           "active_file 1\ntotal_cache 6000\ntotal_inactive_file 20\ntotal_active_file 300",
			},
			quota: 2.5, memory: 1320, limitedBy: "memory/m",
		},
		{
			name: "v1 in a container whose pod has the limit", membership: "3:memory:/pod/box",
			mountinfo: "4 1 0:5 /pod/bo ROOT/wrong rw - cgroup cgroup rw,memory\n5 1 0:5 /pod/box ROOT rw - cgroup cgroup rw,memory",
			files: map[string]string{
				"memory.limit_in_bytes": v1Unlimited, "memory.usage_in_bytes": "1000", "memory.stat": "hierarchical_memory_limit 6000",
			},
			memory: 5000, limitedBy: "groups",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			groups := findCgroups(c.membership, strings.ReplaceAll(c.mountinfo, "ROOT", tree(t, c.files)))
			if got := groups.cpu.cpuQuota(); got != c.quota {
				t.Errorf("quota %v, want %v", got, c.quota)
			}
			if got, by := availableMemory(meminfo, groups.memory); got != c.memory || !strings.HasSuffix(by, c.limitedBy) {
				t.Errorf("%d bytes, limited by %q; want %d, by ...%s", got, by, c.memory, c.limitedBy)
			}
		})
	}
}

func TestThisMachine(t *testing.T) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		t.Fatal(err)
	}
	total := int64(info.Totalram) * int64(info.Unit)
	if got, by := AvailableMemory(); got <= 0 || got > total {
		t.Errorf("%d of %d bytes available, limited by %s", got, total, by)
	}
	if got, _ := availableMemory("", cgroup{}); got <= 0 || got > total {
		t.Errorf("without /proc, %d of %d bytes available", got, total)
	}
	if cpus := CPUs(); len(cpus) != runtime.NumCPU() || !slices.IsSorted(cpus) {
		t.Errorf("CPUs are %v, but Go counts %d", cpus, runtime.NumCPU())
	}
}

func BenchmarkStartUp(b *testing.B) {
	for b.Loop() {
		groups := findCgroups(readText("/proc/self/cgroup"), readText("/proc/self/mountinfo"))
		groups.cpu.cpuQuota()
		CPUs()
		HostID()
	}
}

func BenchmarkAvailableMemory(b *testing.B) {
	for b.Loop() {
		AvailableMemory()
	}
}
