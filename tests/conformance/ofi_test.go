package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
)

// TestOFI runs jobs between two hosts over libfabric: the real libraries' provider tcp, and the strict shim.
func TestOFI(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, library := range doubles.Libfabrics {
		// Named, the conduit also carries what would go through shared memory. The shim's providers are left to auto.
		hosts := across("hosts", cluster{ranks: []int{2, 1}}, "GOGEX_OFI_INTERFACE=eth0")
		if library == "1.17" || library == "2.x" {
			hosts.env, hosts.mapped, hosts.nbrhd = []string{"GEX_CONDUIT=ofi"}, false, alone
		}
		emu := hosts.running(kindCases(), piecesCases)
		emu.name, emu.kinds = "emu", []string{"emu:0", "host"}
		for _, config := range []configuration{hosts, emu} {
			t.Run(library+"/"+config.name, func(t *testing.T) {
				t.Parallel()
				config.env = slices.Concat(config.env, doubles.Libfabric(t, library))
				for _, entry := range config.env {
					if name, _, _ := strings.Cut(entry, "="); !strings.HasPrefix(name, "GEX_") {
						config.exported = append(config.exported, name)
					}
				}
				placed, network := config.withDevices(t).place(t)
				if config.only == nil {
					config.only = suite()
				}
				runCases(t, placed, 3, config.only...)
				if datagrams := must(network.Datagrams(t.Context())); datagrams != 0 {
					t.Errorf("%d UDP datagrams crossed the bridge", datagrams)
				}
			})
		}
	}
}
