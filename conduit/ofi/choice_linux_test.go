package ofi

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// TestChoice starts jobs on two hosts, and reads what they say of their conduits.
func TestChoice(t *testing.T) {
	network := testnet.New(t, testnet.Options{})
	gexrun, hello := testenv.Build(t, "cmd/gexrun"), testenv.Build(t, "examples/hello")
	const (
		byUDP   = `rank 0 reaches rank 1 by udp`
		warning = `cannot use the RDMA hardware that is there, and will use udp.*`
		loads   = `calling init: .*libfabric`
	)
	for _, c := range []struct {
		name, library string
		adapter       string // a folder that the ranks see in /sys/class
		env           string
		fails         bool
		once, never   string
	}{
		{"no adapter", "cxi", "", "LD_DEBUG=libs", false, byUDP, loads},
		{"Slingshot", "cxi", "cxi/cxi0", "LD_DEBUG=libs", false, `(?s)` + loads + `.*rank 1 reaches rank 0 by ofi on cxi cxi1`, "cannot use"},
		{"only the launcher's adapters", "cxi", "cxi/cxi0", "SLINGSHOT_DEVICES=cxi1", false, `rank 0 reaches rank 1 by ofi on cxi cxi1`, ""},
		{"a provider by name", "efa", "", "GEX_OFI_PROVIDER=efa GEX_OFI_DOMAIN=efa1", false, `rank 0 reaches rank 1 by ofi on efa efa1`, ""},
		{"no link-local address", "efa", "", "GEX_OFI_PROVIDER=efa GOGEX_OFI_LINK_LOCAL=efa0", false, `rank 1 reaches rank 0 by ofi on efa efa1`, "efa efa0"},
		{"unless it is named", "efa", "", "GEX_OFI_PROVIDER=efa GOGEX_OFI_LINK_LOCAL=efa0 GEX_OFI_DOMAIN=efa0", false, `rank 1 reaches rank 0 by ofi on efa efa0`, ""},
		{"never tcp", "2.x", "", "GEX_OFI_PROVIDER=tcp", false, byUDP, "cannot use"},
		{"nor beside an adapter", "2.x", "cxi/cxi0", "GEX_OFI_PROVIDER=tcp", false, byUDP, "cannot use"},
		{"tcp by name", "2.x", "", "GEX_CONDUIT=ofi", false, `rank 0 reaches rank 1 by ofi on tcp eth0`, ""},
		{"no provider for the adapter", "2.x", "infiniband/hfi1_0", "", false, warning + `no provider "psm2".*it has .*tcp.*vendor's libfabric`, ""},
		{"no credentials", "cxi", "cxi/cxi0", "-u SLINGSHOT_VNIS", false, warning + `fi_domain.*SLINGSHOT_VNIS`, "by ofi"},
		{"a closed fabric", "efa", "", "GEX_OFI_PROVIDER=efa GOGEX_OFI_DEAF=1 GEX_PEER_TIMEOUT=4s", false, warning + `does not answer.*security group`, "by ofi"},
		{"a missing provider", "cxi", "", "GEX_OFI_PROVIDER=pigeon", true, `(?s)no provider "pigeon".*; it has cxi;.*`, "reaches rank"},
		{"a missing domain", "cxi", "cxi/cxi0", "GEX_OFI_DOMAIN=cxi7", true, `(?s)GEX_OFI_DOMAIN="cxi7": provider cxi has cxi0, cxi1.*`, "reaches rank"},
		{"a domain and no adapter", "2.x", "", "GEX_OFI_DOMAIN=cxi7", true, `(?s)GEX_OFI_DOMAIN="cxi7": no Slingshot.*tcp on eth0.*`, "reaches rank"},
		{"auto is no cure", "cxi", "", "GEX_CONDUIT=ofi GEX_OFI_PROVIDER=pigeon", true, `(?s)no provider "pigeon".*`, "try another"},
		{"auto is a cure", "cxi", "cxi/cxi0", "-u SLINGSHOT_VNIS GEX_CONDUIT=ofi", true, `(?s)fi_domain.*try another.*`, "reaches rank"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			argv := append(network.Prefix("a"), gexrun, "-n", "2", "-H", "a,b", "-v", "--")
			if c.adapter != "" {
				argv = append(argv, "unshare", "--mount", "sh", "-c", `mount -t tmpfs none /sys/class && mkdir -p /sys/class/$0 && exec "$@"`, c.adapter)
			}
			argv = slices.Concat(argv, []string{"env"}, doubles.Libfabric(t, c.library), []string{"GEX_OFI_PROVIDER=", "GOGEX_OFI_INTERFACE=eth0", "env"},
				strings.Fields(c.env), []string{hello})
			out, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
			if (err != nil) != c.fails || len(regexp.MustCompile(c.once).FindAll(out, -1)) != 1 || c.never != "" && regexp.MustCompile(c.never).Match(out) {
				t.Errorf("want %q once and never %q; got %v and\n%s", c.once, c.never, err, out)
			}
		})
	}
}

// TestAddress has hosts whose interface has a link-local address beside its global one.
func TestAddress(t *testing.T) {
	network := testnet.New(t, testnet.Options{IPv6Only: true})
	gexrun, hello := testenv.Build(t, "cmd/gexrun"), testenv.Build(t, "examples/hello")
	run := func(t *testing.T, argv ...string) string {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return string(out)
	}
	for _, host := range []string{"a", "b"} { // the same on both, so it leads to no peer
		run(t, append(network.Prefix(host), "ip", "-6", "address", "flush", "dev", "eth0", "scope", "link")...)
		run(t, append(network.Prefix(host), "ip", "address", "add", "fe80::1/64", "dev", "eth0", "nodad")...)
	}
	for _, library := range []string{"1.17", "2.x"} {
		for _, c := range []struct{ name, hosts, domain, want string }{
			{"one host", "a", "", "lo"}, {"loopback by name", "a", "lo", "lo"}, {"an interface by name", "a", "eth0", "eth0"}, {"two hosts", "a,b", "", "eth0"},
		} {
			t.Run(library+"/"+c.name, func(t *testing.T) {
				out := run(t, slices.Concat(network.Prefix("a"), []string{gexrun, "-n", "2", "-H", c.hosts, "-v", "-conduit", "ofi", "--", "env"},
					doubles.Libfabric(t, library), []string{"GEX_OFI_DOMAIN=" + c.domain, "GEX_PEER_TIMEOUT=10s", hello})...)
				if !regexp.MustCompile(`rank 0 reaches rank 1 by ofi on tcp\S* ` + c.want + ":").MatchString(out) {
					t.Errorf("want %s; got\n%s", c.want, out)
				}
			})
		}
	}
}
