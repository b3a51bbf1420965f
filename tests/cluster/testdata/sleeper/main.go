// Sleeper is a rank that builds quickly, starts a daemon, and waits to be killed.
package main

import (
	"os"
	"syscall"
	"time"
)

func main() {
	daemon := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}}
	if _, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "60"}, daemon); err != nil {
		panic(err)
	}
	_, _ = os.Stdout.WriteString("rank " + os.Getenv("GEX_RANK") + "\n")
	time.Sleep(time.Minute)
}
