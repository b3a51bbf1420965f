package settings

import (
	"cmp"
	"fmt"
	"reflect"
	"testing"

	"github.com/gogex/gogex/conduit"
	_ "github.com/gogex/gogex/conduit/ibv"
	_ "github.com/gogex/gogex/conduit/ofi"
	_ "github.com/gogex/gogex/conduit/smp"
	_ "github.com/gogex/gogex/conduit/udp"
	"github.com/gogex/gogex/internal/testing/surface"
)

func TestSurface(t *testing.T) {
	lines := []string{"variable " + Secret, "conduit auto"}
	for _, s := range Table {
		field, _ := reflect.TypeFor[Values]().FieldByName(s.Field)
		lines = append(lines, fmt.Sprintf("setting %s: Config.%s, %v, default %s", s.Name, s.Field, field.Type, cmp.Or(s.Default, "chosen at run time")))
	}
	for _, p := range conduit.Providers() {
		lines = append(lines, "conduit "+p.Name)
	}
	surface.Check(t, "settings", lines)
}
