// Package settings declares every GEX_* variable in one table, from which the parser and the docs come.
package settings

import "time"

// Values holds one rank's settings. Each field has a row in [Table] and a twin of the same name in gex.Config.
type Values struct {
	Conduit         string
	PeerTimeout     time.Duration
	StallWarn       time.Duration
	SMPRingSize     int
	RMAOverMessages bool
}

// Setting is one row of the table.
type Setting struct {
	Name    string // the variable
	Field   string // in Values and gex.Config
	Default string // as a user would write it; empty when chosen at run time
	Doc     string
	check   func(value any) error
}

// Table lists the settings that a rank reads.
var Table = []Setting{
	{
		Name: "GEX_CONDUIT", Field: "Conduit", Default: "auto", check: oneOf(Conduits...),
		Doc: "The conduit between ranks: `auto` or `smp`. `gexrun -conduit` sets it.",
	},
	{
		Name: "GEX_PEER_TIMEOUT", Field: "PeerTimeout", Default: "60s", check: atLeast(10 * time.Millisecond),
		Doc: "How long a peer may leave a request unanswered before it counts as dead.",
	},
	{
		Name: "GEX_STALL_WARN", Field: "StallWarn", Default: "30s", check: atLeast(10 * time.Millisecond),
		Doc: "How long a rank waits in a collective before it says on standard error whom it waits for.",
	},
	{
		Name: "GEX_SMP_RING_SIZE", Field: "SMPRingSize", check: powerOfTwo(1<<10, 16<<20),
		Doc: "Bytes in each shared-memory message ring: a power of two from 1K to 16M. " +
			"The default falls from 256K to 16K as the ranks on a host grow in number.",
	},
	{
		Name: "GEX_RMA_OVER_MESSAGES", Field: "RMAOverMessages", Default: "0",
		Doc: "For tests: map no other rank's memory, so that RMA, atomics, signals and collectives travel as messages.",
	},
}

// Conduits lists the values of GEX_CONDUIT.
var Conduits = []string{"auto", "smp"}

// The variables that gexrun sets for each rank. They say where a rank is, and are not settings.
const (
	Rank      = "GEX_RANK"
	Size      = "GEX_SIZE"
	LocalRank = "GEX_LOCAL_RANK"
	LocalSize = "GEX_LOCAL_SIZE"
	BootFD    = "GEX_BOOT_FD"
)

var launcherVariables = []string{Rank, Size, LocalRank, LocalSize, BootFD}
