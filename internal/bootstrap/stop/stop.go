// Package stop notes that a launcher, a batch system or the user has asked this process to end. gexrun shares its times.
package stop

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/core/settings"
)

const (
	// Grace is how long a rank has to save its work, by default.
	Grace = 30 * time.Second
	// Echo is how soon after one interrupt another is the same one. timeout(1) signals both its child and its group.
	Echo = 150 * time.Millisecond
)

var requested atomic.Bool

// Requested reports whether a signal has come since [Catch].
func Requested() bool { return requested.Load() }

// Catch keeps SIGTERM, SIGHUP and the first SIGINT from ending the process. A batch system and gexrun may each send a SIGTERM,
// and the end of an interactive job brings a SIGHUP too.
var Catch = sync.OnceFunc(func() {
	always, once := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(always, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(always, syscall.SIGHUP)
	}
	if os.Getenv(settings.BootFD) != "" { // no terminal reaches gexrun's ranks, and it answers a second Ctrl-C itself
		signal.Notify(always, os.Interrupt)
	} else if !signal.Ignored(os.Interrupt) { // as in a script's background
		signal.Notify(once, os.Interrupt)
	}
	go func() {
		select {
		case <-always:
		case <-once:
		}
		signal.Notify(always, syscall.SIGPIPE) // the signal may have ended a tee that takes the output
		requested.Store(true)
		time.Sleep(Echo)
		signal.Stop(once)
	}()
})
