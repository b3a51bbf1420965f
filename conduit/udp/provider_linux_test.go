package udp

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func TestBadCards(t *testing.T) {
	good := hostAddress{Prefix: netip.MustParsePrefix("127.0.0.1/8"), MTU: 1500}
	for _, addresses := range []any{
		[]hostAddress{},
		[]hostAddress{{MTU: 1500}},
		[]struct{ Prefix string }{{"127.0.0.1"}},
		slices.Repeat([]hostAddress{good}, maxAddresses+1),
	} {
		c := listen(t, testConfig(0, 2))
		encoded, _ := msgpack.Marshal(addresses)
		if err := c.Connect(t.Context(), [][]byte{c.Card(), append([]byte{1, 1}, encoded...)}); err == nil {
			t.Errorf("%+v gave %v", addresses, c.directory(1))
		}
	}
}
