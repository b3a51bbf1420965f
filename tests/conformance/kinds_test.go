package conformance

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	_ "github.com/gogex/gogex/mk/all"
)

// With three ranks and two kinds, each kind meets itself and the other between ranks, and the other within one.
var (
	inOneProcess = configuration{name: "in-process", sizes: []int{3}, inProcess: &gex.Config{}, mapped: true, nbrhd: oneHost}
	overSMP      = configuration{name: "smp", sizes: []int{3}, flags: []string{"-conduit", "smp"}, mapped: true, nbrhd: oneHost}
	betweenHosts = across("hosts", cluster{ranks: []int{2, 1}})
	everyPlace   = []configuration{
		inOneProcess, overSMP, betweenHosts,
		{name: "in-process-over-udp", sizes: []int{3}, inProcess: &gex.Config{Conduit: "udp"}, nbrhd: alone},
		{name: "udp", sizes: []int{3}, flags: []string{"-conduit", "udp"}, nbrhd: alone},
	}
	tinyRings = configuration{
		name: "tiny-rings-over-msgs", sizes: []int{1, 3}, nbrhd: oneHost,
		env: []string{"GEX_SMP_RING_SIZE=1K", "GEX_RMA_OVER_MESSAGES=1"},
	}
)

var kindPairs = []struct {
	kinds  []string
	places []configuration
}{
	// First, as its loader needs a newer C++ library than the others would bring into this process.
	{[]string{"ze", "host"}, []configuration{inOneProcess, overSMP, betweenHosts}},
	{[]string{"emu:0", "host"}, append(slices.Clip(everyPlace), tinyRings)},
	{[]string{"opencl", "host"}, everyPlace},
	{[]string{"emu:0", "opencl"}, everyPlace},
	{[]string{"emu:0", "emu:1"}, []configuration{inOneProcess, overSMP}},
	{[]string{"cuda", "host"}, []configuration{inOneProcess, overSMP, betweenHosts}},
	{[]string{"hip", "host"}, []configuration{inOneProcess, overSMP, betweenHosts}},
	{[]string{"cnrt", "xpu"}, []configuration{overSMP}},
}

func kindCases() []testCase {
	return slices.Concat(rmaCases, rmaModelCases, signalCases[:1], deviceCases)
}

// TestKinds runs every case that moves data through segments, with those on devices.
func TestKinds(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, pair := range kindPairs {
		for _, config := range pair.places {
			t.Run(strings.Join(pair.kinds, "+")+"/"+config.name, func(t *testing.T) {
				if config.inProcess == nil { // the others audit this process's doubles
					t.Parallel()
				}
				config.kinds = pair.kinds
				config.running(kindCases()).check(t)
			})
		}
	}
}

func classOf(spec string) string {
	class, _, _ := strings.Cut(spec, ":")
	return class
}

// withDevices returns the configuration with what its ranks need to open their kinds.
func (config configuration) withDevices(t *testing.T) configuration {
	t.Helper()
	for _, spec := range config.kinds {
		class, number, _ := strings.Cut(spec, ":")
		doubles.UseDevice(t, class, must(strconv.Atoi(cmp.Or(number, "0"))))
		if class == "opencl" {
			testenv.OpenCL(t)
		}
		for _, entry := range doubles.Environ(t, class) {
			name, _, _ := strings.Cut(entry, "=")
			config.exported = append(slices.Clip(config.exported), name)
		}
	}
	return config
}

// auditDoubles reports a vendor's rule that this process has broken, or anything that it has not given back.
func auditDoubles(kinds []string) (err error) {
	for _, spec := range kinds {
		err = errors.Join(err, doubles.Audit(classOf(spec)))
	}
	return err
}
