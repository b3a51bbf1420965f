package msg_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestModelOverRDMA(t *testing.T) {
	env, network := doubles.Libfabric(t, "1.17"), testnet.New(t, testnet.Options{Hosts: 3})
	argv := []string{testenv.Build(t, "cmd/gexrun"), "-n", "3", "-H", strings.Join(network.Hosts(), ","), "-conduit", "ofi", "-timeout", "2m"}
	for _, entry := range env {
		argv = append(argv, "-E", entry)
	}
	argv = append(argv, must(os.Executable()), "model", fmt.Sprint(seed(t)))
	if out, err := network.Command(t.Context(), "a", argv...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
