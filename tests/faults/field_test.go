package faults

import "testing"

func TestKeepGoingOutlivesAScript(t *testing.T) {
	j := launch(t, "-keep-going", "-n", "3", "sh", "-c",
		`case $GEX_RANK in 1) exit 3;; 2) sleep 0.2; kill -9 $$;; esac; sleep 1; echo alive $GEX_KEEP_GOING`)
	j.finish(3, "^alive 1$", "rank 1 exited with status 3", "rank 2 was killed by signal 9")
}
