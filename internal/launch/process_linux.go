package launch

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// becomeSubreaper makes this process the parent of every descendant whose own parent dies.
func becomeSubreaper() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	return nil
}

// killDescendants kills and reaps a subreaper's children, and then those that their deaths hand to it.
func killDescendants() {
	self := os.Getpid()
	for {
		if pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); err == unix.ECHILD {
			return
		} else if pid > 0 {
			continue
		}
		killed := killEach(func(p process) bool { return p.parent == self })
		if len(killed) == 0 {
			return // what is left belongs to another user
		}
		for _, pid := range killed {
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
	}
}

// killSession kills the session of a leader that has not been reaped, and whose id is therefore still its own.
func killSession(leader int) {
	seen := map[int]bool{}
	for {
		killed := killEach(func(p process) bool { return p.session == leader && !seen[p.pid] })
		if len(killed) == 0 {
			return
		}
		for _, pid := range killed {
			seen[pid] = true
		}
	}
}

type process struct{ pid, parent, session int }

// killEach sends SIGKILL to the processes that match, and returns those that it reached.
func killEach(match func(process) bool) (killed []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// "pid (name) state parent group session ...", where the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 4 {
			continue
		}
		p := process{pid: pid}
		p.parent, _ = strconv.Atoi(string(fields[1]))
		p.session, _ = strconv.Atoi(string(fields[3]))
		if match(p) && unix.Kill(pid, unix.SIGKILL) == nil {
			killed = append(killed, pid)
		}
	}
	return killed
}
