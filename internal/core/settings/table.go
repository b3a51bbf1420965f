// Package settings declares every GEX_* variable in one table, from which the parser and the docs come.
package settings

import "time"

// Values holds one rank's settings. Each field has a row in [Table] and a twin of the same name in gex.Config.
type Values struct {
	Conduit         string
	PeerTimeout     time.Duration
	StallWarn       time.Duration
	JoinTimeout     time.Duration
	KeepGoing       bool
	SMPRingSize     int
	RMAOverMessages bool
	CCLNoDirect     bool
	UDPEncrypt      bool // nothing may leave the host in clear
	UDPNoEncrypt    bool // never set with UDPEncrypt
	UDPInterface    string
	UDPPorts        string
	UDPBuffer       int
	UDPNoOffload    bool
	IBVDevice       string
	IBVPort         int
	IBVGIDIndex     string
	IBVPKey         string
	IBVTrafficClass int
	IBVServiceLevel int
	OFIProvider     string
	OFIDomain       string
	Verbose         bool
	Log             string
	CountCalls      bool
	CPUProfile      string
}

// Setting is one row of the table.
type Setting struct {
	Name    string // the variable
	Field   string // in Values and gex.Config
	Off     string // of a switch whose default is "auto": the field that stands for 0, as Field does for 1
	Default string // as a user would write it; empty when chosen at run time
	Doc     string
	check   func(value any) error
}

// Table lists the settings that a rank reads.
var Table = []Setting{
	{
		Name: "GEX_CONDUIT", Field: "Conduit", Default: "auto",
		Doc: "`auto` gives each pair of ranks the first of smp, ofi, ibv and udp that works. The name of a [conduit](conduits.md) uses it for every pair. `gexrun -conduit` sets it.",
	},
	{
		Name: "GEX_PEER_TIMEOUT", Field: "PeerTimeout", Default: "60s", check: atLeast(10 * time.Millisecond),
		Doc: "How long a peer may leave a request unanswered before it counts as dead.",
	},
	{
		Name: "GEX_STALL_WARN", Field: "StallWarn", Default: "30s", check: atLeast(10 * time.Millisecond),
		Doc: "How long a call waits before one rank reports on standard error what every rank is doing.",
	},
	{
		Name: "GEX_JOIN_TIMEOUT", Field: "JoinTimeout", Default: "5m", check: atLeast(10 * time.Millisecond),
		Doc: "How long `Init` waits for the other ranks, before it names one that is missing. gexrun waits as long for srun or mpirun to start a process.",
	},
	{
		Name: "GEX_KEEP_GOING", Field: "KeepGoing", Default: "0",
		Doc: "Keep running when another rank [fails](failures.md), and get errors. `gexrun -keep-going` sets it.",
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
	{
		Name: "GEX_CCL_NO_DIRECT", Field: "CCLNoDirect", Default: "0",
		Doc: "Keep `ccl` on the [paths](ccl.md#paths) where no kernel reads a peer's memory.",
	},
	{
		Name: "GEX_UDP_ENCRYPT", Field: "UDPEncrypt", Off: "UDPNoEncrypt", Default: auto,
		Doc: "`auto` [encrypts](security.md) UDP. `1`, or the first field, also rules out ibv and ofi, which cannot encrypt. " +
			"`0`, or the second field, sends UDP in clear.",
	},
	{
		Name: "GEX_UDP_INTERFACE", Field: "UDPInterface", check: checkInterfaces,
		Doc: "The interfaces, addresses or subnets to [use](networks.md#naming-an-interface), such as `eth1` or `10.1.0.0/16,fd00::/8`. " +
			"By default all are tried, or only loopback in a job on one host.",
	},
	{
		Name: "GEX_UDP_PORTS", Field: "UDPPorts", check: checkPorts,
		Doc: "The ports to bind, such as `50000-50063`, for a firewall. Each rank of a host needs one. By default any.",
	},
	{
		Name: "GEX_UDP_BUFFER", Field: "UDPBuffer", Default: "4M", check: between("size", 32<<10, 256<<20),
		Doc: "Bytes to ask for as each socket's buffer, from 32K to 256M. The kernel caps it at `net.core.rmem_max`.",
	},
	{
		Name: "GEX_UDP_NO_OFFLOAD", Field: "UDPNoOffload", Default: "0",
		Doc: "Leave GSO and GRO unused, for a device that mishandles them.",
	},
	{
		Name: "GEX_IBV_DEVICE", Field: "IBVDevice",
		Doc: "The [adapter](infiniband.md#choosing-a-port) to use, such as `mlx5_1`. A job on several hosts fails if it is missing.",
	},
	{
		Name: "GEX_IBV_PORT", Field: "IBVPort", check: between("number", 1, 255),
		Doc: "The adapter's port, from 1. By default any that is up.",
	},
	{
		Name: "GEX_IBV_GID_INDEX", Field: "IBVGIDIndex", check: checkGIDIndex,
		Doc: "The entry of the port's GID table, from 0 to 255. By default RoCE v2 comes first.",
	},
	{
		Name: "GEX_IBV_PKEY", Field: "IBVPKey", check: checkPKey,
		Doc: "The key of the [partition](infiniband.md#partitions), such as `0x8002`. By default the first of which all hosts are full members.",
	},
	{
		Name: "GEX_IBV_TRAFFIC_CLASS", Field: "IBVTrafficClass", Default: "0", check: between("number", 0, 255),
		Doc: "The traffic class of RoCE packets, up to 255, for a network that is lossless in only one.",
	},
	{
		Name: "GEX_IBV_SERVICE_LEVEL", Field: "IBVServiceLevel", Default: "0", check: between("number", 0, 15),
		Doc: "The service level of InfiniBand packets, up to 15.",
	},
	{
		Name: "GEX_OFI_PROVIDER", Field: "OFIProvider",
		Doc: "The [provider of libfabric](libfabric.md#choosing-a-provider) to use, such as `cxi`. By default the one for the host's adapter.",
	},
	{
		Name: "GEX_OFI_DOMAIN", Field: "OFIDomain",
		Doc: "That provider's adapter or interface, such as `cxi1`. By default the ranks of a host spread over its adapters.",
	},
	{
		Name: "GEX_VERBOSE", Field: "Verbose", Default: "0",
		Doc: "Each rank says on standard error which conduits it uses, and why. `gexrun -v` sets it.",
	},
	{
		Name: "GEX_LOG", Field: "Log", Default: "off", check: oneOf("off", "debug", "info", "warn", "error"),
		Doc: "[Log](observing.md#logs) the runtime's events from this level up: `debug`, `info`, `warn` or `error`.",
	},
	{
		Name: "GEX_COUNT_CALLS", Field: "CountCalls", Default: "0",
		Doc: "[Count](observing.md#counts) every call for `Client.Stats`. This slows transfers to shared memory.",
	},
	{
		Name: "GEX_CPU_PROFILE", Field: "CPUProfile", Default: "off",
		Doc: "A directory in which each rank writes a CPU profile. `gexrun -cpuprofile` sets it.",
	},
}

// The variables that gexrun sets for each rank. They say where a rank is, and are not settings.
const (
	Rank      = "GEX_RANK"
	Size      = "GEX_SIZE"
	LocalRank = "GEX_LOCAL_RANK"
	LocalSize = "GEX_LOCAL_SIZE"
	BootFD    = "GEX_BOOT_FD"
)

// Trace is how many events gexrun -trace wants of each rank.
const Trace = "GEX_TRACE"

// Secret admits ranks to a job that bootstraps through the environment. It has no row in Table, so nothing prints it.
const Secret = "GEX_SECRET"

var launcherVariables = []string{Rank, Size, LocalRank, LocalSize, BootFD, Trace, Secret}
