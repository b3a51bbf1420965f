// Package stop notes that a launcher, a batch system or the user has asked this process to end. gexrun shares its times.
package stop

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// Grace is how long a rank has to save its work, by default.
	Grace = 30 * time.Second
	// Echo is how soon after one interrupt another is the same one. timeout(1) signals both its child and its group.
	Echo = 50 * time.Millisecond
)

var requested atomic.Bool

// Requested reports whether a signal has come since [Catch].
func Requested() bool { return requested.Load() }

// Catch keeps SIGTERM, SIGHUP and the first SIGINT from ending the process. A batch system and gexrun may each send a SIGTERM,
// and the end of an interactive job brings a SIGHUP too.
var Catch = sync.OnceFunc(func() {
	terms, interrupts := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(terms, syscall.SIGTERM)
	for sig, c := range map[os.Signal]chan os.Signal{syscall.SIGHUP: terms, os.Interrupt: interrupts} {
		if !signal.Ignored(sig) { // as under nohup, or in a script's background
			signal.Notify(c, sig)
		}
	}
	go func() {
		select {
		case <-terms:
		case <-interrupts:
		}
		requested.Store(true)
		time.Sleep(Echo)
		signal.Stop(interrupts)
	}()
})
