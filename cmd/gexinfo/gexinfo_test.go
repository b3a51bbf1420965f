package main

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func gexinfo(t *testing.T, env []string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gexinfo"), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func surveyWith(t *testing.T, env ...string) (r report) {
	t.Helper()
	if err := json.Unmarshal(gexinfo(t, env, "-json"), &r); err != nil || r.Version != 1 {
		t.Fatalf("version %d: %v", r.Version, err)
	}
	return r
}

func TestEachKindIsFoundOrExplained(t *testing.T) {
	testenv.OpenCL(t)
	var classes []string
	for _, k := range surveyWith(t, doubles.Environ(t, "cuda")...).Kinds {
		classes = append(classes, k.Class)
		found := len(k.Devices) > 0 && k.Devices[0].Missing == "" && strings.HasPrefix(k.Devices[0].Description, k.Class)
		if found == (k.Missing != "") || !found && slices.Contains([]string{"cuda", "emu", "host", "opencl"}, k.Class) {
			t.Errorf("%+v", k)
		}
	}
	if want := []string{"cnrt", "cuda", "emu", "hip", "host", "opencl", "xpu", "ze"}; !slices.Equal(classes, want) {
		t.Errorf("got the classes %v, want %v", classes, want)
	}
}

func TestConduitThatCannotStartSaysWhy(t *testing.T) {
	testenv.Linux(t)
	taken, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	port := strconv.Itoa(taken.LocalAddr().(*net.UDPAddr).Port)
	got := surveyWith(t, "GEX_UDP_PORTS="+port, "GEX_IBV_DEVICE=none", "GEX_OFI_PROVIDER=none").Conduits
	if len(got) != 4 || got[0].Name != "smp" || got[0].Port+got[0].Missing != "" || !strings.HasPrefix(got[1].Missing, "ofi: ") ||
		!strings.HasPrefix(got[2].Missing, "ibv: ") || got[3].Name != "udp" || !strings.Contains(got[3].Missing, port) {
		t.Errorf("got %+v, want smp alone to work", got)
	}
}

func TestProvidersAreListed(t *testing.T) {
	env := doubles.Libfabric(t, "cxi")
	want := []providerInfo{{"cxi", []string{"cxi0", "cxi1"}, true}}
	if got := surveyWith(t, env...).Conduits[1]; got.Name != "ofi" || got.Missing != "" || !reflect.DeepEqual(got.Providers, want) {
		t.Errorf("got %+v, want ofi to work, with %+v", got, want)
	}
	if text := gexinfo(t, env); !regexp.MustCompile(`ofi +works, on cxi cxi\d\n +cxi +provider on cxi0, cxi1, with device memory\n`).Match(text) {
		t.Errorf("no provider in\n%s", text)
	}
}

func TestText(t *testing.T) {
	text := gexinfo(t, []string{"GEX_UDP_INTERFACE=lo", "GEX_STALL_WARN=5s", "GEX_TYPO=1"})
	bad := gexinfo(t, []string{"GEX_PEER_TIMEOUT=soon"})
	for pattern, out := range map[string][]byte{
		`emu:0 +emu`: text, `udp +works`: text, `lo +127\.0\.0\.1/8`: text, `GEX_STALL_WARN +5s\n`: text,
		`GEX_PEER_TIMEOUT +60s \(default\)`: text, `Problems\n.*GEX_TYPO`: text,
		`Problems\n.*GEX_PEER_TIMEOUT="soon"`: bad, `lo +missing: loopback`: bad,
	} {
		if !regexp.MustCompile(pattern).Match(out) {
			t.Errorf("no %s in\n%s", pattern, out)
		}
	}
}
