# shellcheck shell=bash
# What .ci/run, .ci/full and .ci/laptops share. A failed step does not stop the later ones; report lists the failures.

bin=$(go env GOBIN)
export PATH=${bin:-$(go env GOPATH)/bin}:$PATH
export GOGEX_TEST_NO_SKIP=1
export GORACE=atexit_sleep_ms=0 # or each process that is built with -race sleeps for a second as it exits
# The suites that use an emulated guest outlast Go's 10 minutes on a busy machine. go vet has a step of its own.
export GOFLAGS="${GOFLAGS:-} -timeout=30m -vet=off"
# The linter caches findings with their absolute paths. Shared with a checkout that has since gone, it
# cannot read the lines that excuse them, and reports them all.
export GOLANGCI_LINT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/gogex/lint$PWD

failures=()
log=$(mktemp)
trap 'rm -f "$log"' EXIT

step() {
	local start=$SECONDS
	printf '\n=== %s\n' "$*"
	"$@" 2>&1 | tee -a "$log" || failures+=("$*")
	printf '=== %ds\n' $((SECONDS - start))
}

# go test ./... leaves these out, as each needs the processors to itself.
guests_with_deadlines() {
	go test -p 1 "$@" -run '^(TestDetectionOverIBV|TestCountsAndTraceOverRDMA)$' ./tests/faults ./tests/observe
}

report() {
	if ((${#failures[@]})); then
		# A late case prints every rank's stacks, among which the other failures are hard to find.
		printf '\n=== How each failed test began\n'
		grep -a -A 3 -e '--- FAIL' "$log" | cut -c 1-300 || true
		printf '\nFAILED: %s' "${failures[@]}"
		echo
		exit 1
	fi
	printf '\nAll checks of %s passed in %ds.\n' "$0" $SECONDS
}
