package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

func TestAStallNamesEachCommByItsLine(t *testing.T) {
	log := logStalls(t)
	gextest.Run(t, 2, func(ctx context.Context, client *gex.Client) error {
		_, _, line, _ := runtime.Caller(0)
		comms := []*ccl.Comm{must(ccl.NewComm(ctx, client.World(), mk.Host))}
		for range 2 {
			comms = append(comms, must(ccl.NewComm(ctx, client.World(), mk.Host)))
		}
		names := []string{fmt.Sprint(line + 1), fmt.Sprint(line + 3), fmt.Sprint(line+3, " #2")}
		var failure error
		for i, c := range comms {
			for client.Rank() == 1 && !strings.Contains(string(must(os.ReadFile(log))), "Sum) on Comm named_test.go:"+names[i]) {
				if time.Sleep(time.Millisecond); ctx.Err() != nil {
					return fmt.Errorf("no report names the Comm of line %s: %s", names[i], must(os.ReadFile(log)))
				}
			}
			s, buf := must(mk.Host.NewStream()), mk.Of([]int{1})
			failure = errors.Join(failure, ccl.AllReduce(c, buf, buf, gex.Sum, s))
			defer func() { check(s.Close()) }()
		}
		return failure
	})
}

// logStalls has stalls reported soon, to the file that it names.
func logStalls(t *testing.T) string {
	t.Setenv("GEX_STALL_WARN", "20ms")
	log, stderr := must(os.Create(filepath.Join(t.TempDir(), "stderr"))), os.Stderr
	os.Stderr = log
	t.Cleanup(func() {
		os.Stderr = stderr
		check(log.Close())
	})
	return log.Name()
}
