package fabric

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/machine"
)

func TestOneRankWarnsOfUnusableHardware(t *testing.T) {
	const rest = " cannot use the RDMA hardware that is there, and will use plain, which is slower. On rank "
	for _, c := range []struct{ first, second, hosts, want string }{
		{"uuuu", "xxxx", "0123", "ranks 0-3" + rest + "0: plug it in"},
		{"aaua", "xxxx", "0123", "rank 2" + rest + "2: plug it in"},
		{"auau", "aaax", "0123", "ranks 1, 3" + rest + "1: plug it in"},
		{"anaa", "xxxx", "0123", "rank 1" + rest + "1: no way out"},
		{"uuuu", "aaaa", "0123", ""}, // another conduit has RDMA
		{"uuuu", "xxxx", "0000", ""},
		{"aaxa", "xxxx", "0123", "ranks 0-1, 3" + rest + "0: another network"}, // rank 2 has no hardware
		{"xxxx", "xxxx", "0123", ""},
	} {
		t.Run(fmt.Sprint(c.first, "_", c.second, "_", c.hosts), func(t *testing.T) {
			t.Setenv("GEX_FIRST", c.first)
			t.Setenv("GEX_SECOND", c.second)
			t.Setenv("GEX_PLAIN", "aaaa")
			values, _ := Resolve(settings.Values{}, nil)
			fabrics, err := InProcess(t.Context(), 4, values)
			if err != nil {
				t.Fatal(err)
			}
			var cards []card
			for _, host := range c.hosts {
				cards = append(cards, card{Host: machine.Host(string(host) + "/net/user")})
			}
			var got []string
			for _, f := range fabrics {
				warnings := warn.Record(t) // as if each had a process of its own
				f.warnOfUnusable(cards)
				got = append(got, warnings()...)
				if err := f.Close(); err != nil {
					t.Error(err)
				}
			}
			if all := strings.Join(got, "\n"); all != c.want {
				t.Errorf("got %q, want %q", all, c.want)
			}
		})
	}
}
