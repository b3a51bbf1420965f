package conformance

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/comm"
	"github.com/gogex/gogex/mk"
)

var (
	cclOracleCases = []testCase{{"ccl-oracle", cclOracle, anyJob}, {"ccl-paths", cclPaths, anyJob}}
	cclCases       = slices.Concat(cclOracleCases, []testCase{
		{"ccl-call-order", cclCallOrder, peers},
		{"ccl-pipeline", cclPipeline, peers},
		{"ccl-abort", cclAbort, peers},
		{"ccl-group-in-any-order", cclGroupInAnyOrder, anyJob},
		{"ccl-group-abort", cclGroupAbort, peers},
	})
	cclRuleCases = []testCase{
		{"ccl-bad-input", cclBadInput, peers},
		{"ccl-mismatch", cclMismatch, peers},
		{"ccl-bad-counts", cclBadCounts, peers},
		{"ccl-group-refusals", cclGroupRefusals, peers},
		{"ccl-group-mismatch", cclGroupMismatch, peers},
		{"ccl-group-beside-other-streams", cclGroupBesideOtherStreams, peers},
		{"ccl-group-unmatched", cclGroupUnmatched, peers},
		{"ccl-barrier", cclBarrier, peers},
		{"ccl-pairs-are-independent", cclPairsAreIndependent, peers},
		{"ccl-close-ends-unmatched-calls", cclCloseUnmatched, peers},
		{"ccl-member-leaves", cclMemberLeaves, peers | ownClient},
	}
	cclNoDirectCase = testCase{"ccl-no-direct", cclNoDirect, anyJob}
	cclSmallCase    = testCase{"ccl-short-oracle", cclShortOracle, anyJob}
	allCCLCases     = slices.Concat(cclCases, cclRuleCases, cclOneStreamCases, []testCase{cclNoDirectCase, cclSmallCase})
)

// The class "plain" is emu with only the hooks for memory and copies: it has no kernels, streams or mappings.
func init() {
	classes := mk.Classes()
	emu := classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == "emu" })]
	mk.Register(&mk.Class{
		Name: "plain", Create: emu.Create, Destroy: emu.Destroy, Alloc: emu.Alloc, Free: emu.Free, Copy: emu.Copy,
		SegmentCreate: emu.SegmentCreate, SegmentDestroy: emu.SegmentDestroy,
	})
}

func TestCCL(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	overUDP := configuration{name: "udp", sizes: []int{3}, flags: []string{"-conduit", "udp"}, nbrhd: alone}
	inPairs := across("pairs", cluster{ranks: []int{2, 2}})
	everywhere := []configuration{inOneProcess, overSMP, overUDP, betweenHosts}
	withRules := slices.Concat(cclCases, cclRuleCases)
	// A rank that leaves without the others frees memory that they still map, as a dead one does, and a double counts that.
	staying := slices.DeleteFunc(slices.Clone(withRules), func(c testCase) bool { return c.name == "ccl-member-leaves" })
	for _, row := range []struct {
		kinds  []string
		places []configuration
		cases  []testCase
	}{
		{[]string{"ze"}, everywhere, cclCases}, // first, as in kindPairs
		{[]string{"host"}, everywhere, withRules},
		{[]string{"emu:0", "emu:1"}, everywhere, withRules},
		{[]string{"opencl"}, everywhere, cclCases},
		{[]string{"plain"}, everywhere, cclCases},
		{[]string{"cuda"}, []configuration{inOneProcess, overUDP}, withRules},
		{[]string{"cuda"}, []configuration{overSMP, betweenHosts}, staying},
		{[]string{"hip"}, everywhere, cclCases},
		{[]string{"cuda:0", "cuda:1", "cuda:2"}, []configuration{inOneProcess}, withRules},
		{[]string{"cuda:0", "cuda:1", "cuda:2"}, []configuration{overSMP}, staying},
		{[]string{"hip:0", "hip:1", "hip:2"}, []configuration{overSMP}, staying},
		{[]string{"emu:0", "emu:1"}, []configuration{inPairs}, withRules},
		{[]string{"cuda:0", "cuda:1"}, []configuration{inPairs}, staying},
		{[]string{"emu:0", "host"}, []configuration{overSMP}, cclCases},
		{[]string{"cuda", "emu:0"}, []configuration{overSMP}, cclCases},
	} {
		for _, config := range row.places {
			t.Run(strings.Join(row.kinds, "+")+"/"+config.name, func(t *testing.T) {
				if config.inProcess == nil { // the others audit this process's doubles
					t.Parallel()
				}
				config.kinds = row.kinds
				config.running(row.cases).check(t)
			})
		}
	}
}

func TestCCLOfEverySize(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	config := inOneProcess
	config.kinds = []string{"emu:0", "emu:1", "emu:2"}
	for size := 1; size <= 17; size++ {
		t.Run(strconv.Itoa(size), func(t *testing.T) { runCases(t, config, size, cclSmallCase) })
	}
}

func TestCCLWithoutDirectReads(t *testing.T) {
	byField, byVariable := inOneProcess, overSMP
	byField.inProcess, byVariable.env = &gex.Config{CCLNoDirect: true}, []string{"GEX_CCL_NO_DIRECT=1"}
	for _, config := range []configuration{byField, byVariable} {
		config.kinds = []string{"emu:0"}
		t.Run(config.name, config.running([]testCase{cclNoDirectCase}).check)
	}
}

// A member is a communicator over the world and a stream, on the rank's first kind. Both last for the case.
type member struct {
	*rank
	comm *ccl.Comm
	on   *mk.Kind
	s    *mk.Stream
}

func (r *rank) newMember() *member { return r.newMemberOf(r.world) }

// newMemberOf is for a team of the first ranks.
func (r *rank) newMemberOf(team *gex.Team) *member {
	m := &member{rank: r, on: r.kind(0)}
	m.comm = must(ccl.NewComm(r.ctx, team, m.on))
	m.s = m.newStream()
	r.cleanups = append(r.cleanups, func() error { return m.comm.Close(r.ctx) })
	equal("Rank", m.comm.Rank(), r.me)
	equal("Size", m.comm.Size(), team.Size())
	return m
}

func (m *member) newStream() *mk.Stream {
	s := must(m.on.NewStream())
	m.cleanups = append(m.cleanups, s.Close)
	return s
}

func (m *member) sync() { ok(m.s.Sync(m.ctx)) }

// outcome is the first error of a call on m.s: at once, or from the stream.
func (m *member) outcome(enqueued error) error {
	if enqueued != nil {
		return enqueued
	}
	return m.s.Sync(m.ctx)
}

// holding returns a buffer outside any segment, which lasts for the case.
func holding[T any](m *member, data []T) mk.Buf[T] {
	buf := must(mk.Alloc[T](m.on, len(data)))
	m.cleanups = append(m.cleanups, buf.Free)
	ok(mk.Copy(buf, mk.Of(data)))
	return buf
}

// takes checks the communicator's path, and whether data goes straight from device to device.
func (m *member) takes(want ccl.Path, mapped bool) {
	equal("the path", m.comm.Path(), want)
	equal("whether it maps its neighbours", (*comm.Comm)(m.comm).Maps(), mapped)
}
