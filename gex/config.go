package gex

import (
	"log/slog"
	"time"
)

// Config holds a rank's settings. A zero field takes the value of its GEX_* variable, or else its default, so the
// zero Config works. A false field therefore cannot turn off what its variable turns on. docs/settings.md has the defaults
// and limits.
type Config struct {
	_ [0]func() // fields will be added, and need not be comparable

	// Conduit (GEX_CONDUIT) is how ranks reach one another: "smp" (shared memory), "ofi" (libfabric), "ibv" (RDMA)
	// or "udp" for every pair, or "auto" for the first of these that works for each pair. It may also name a conduit that
	// the program has imported: see package conduit.
	Conduit string
	// PeerTimeout (GEX_PEER_TIMEOUT) is how long a peer may leave a request unanswered before it counts as dead.
	PeerTimeout time.Duration
	// StallWarn (GEX_STALL_WARN) is how long a call waits before one rank reports on standard error what every
	// rank is doing.
	StallWarn time.Duration
	// JoinTimeout (GEX_JOIN_TIMEOUT) is how long Init waits for the other ranks under a launcher other than gexrun.
	JoinTimeout time.Duration
	// KeepGoing (GEX_KEEP_GOING) lets this process stay when another rank fails, under a launcher other than gexrun.
	// Otherwise it exits with status 1 two seconds later.
	KeepGoing bool
	// SMPRingSize (GEX_SMP_RING_SIZE) is the bytes in each shared-memory message ring.
	SMPRingSize int
	// RMAOverMessages (GEX_RMA_OVER_MESSAGES) is for tests. No rank maps another's segments, so that all travels as
	// it does between hosts.
	RMAOverMessages bool
	// CCLNoDirect (GEX_CCL_NO_DIRECT) keeps package ccl on paths where no kernel reads a peer's memory.
	CCLNoDirect bool

	// UDPEncrypt (GEX_UDP_ENCRYPT=1) lets nothing leave a host in clear. UDP is encrypted by default; this also rules
	// out ibv and ofi, which are not.
	UDPEncrypt bool
	// UDPNoEncrypt (GEX_UDP_ENCRYPT=0) sends UDP in clear, which is faster, for a network that no stranger can read.
	// GEX_UDP_ENCRYPT=1 overrides it.
	UDPNoEncrypt bool
	// UDPInterface (GEX_UDP_INTERFACE) lists the interfaces, addresses or subnets to use, separated by commas.
	UDPInterface string
	// UDPPorts (GEX_UDP_PORTS) is a port or a range of them to bind, such as "50000-50063".
	UDPPorts string
	// UDPBuffer (GEX_UDP_BUFFER) is the bytes to ask for as each socket's buffer.
	UDPBuffer int
	// UDPNoOffload (GEX_UDP_NO_OFFLOAD) leaves GSO and GRO unused.
	UDPNoOffload bool

	// IBVDevice (GEX_IBV_DEVICE) is the adapter to use, such as "mlx5_1".
	IBVDevice string
	// IBVPort (GEX_IBV_PORT) is its port, from 1.
	IBVPort int
	// IBVGIDIndex (GEX_IBV_GID_INDEX) is the entry of the port's GID table, such as "3". It is text because 0 is a valid
	// entry, and a zero field means unset.
	IBVGIDIndex string
	// IBVPKey (GEX_IBV_PKEY) is the key of the partition, such as "0x8002".
	IBVPKey string
	// IBVTrafficClass (GEX_IBV_TRAFFIC_CLASS) is the traffic class of RoCE packets.
	IBVTrafficClass int
	// IBVServiceLevel (GEX_IBV_SERVICE_LEVEL) is the service level of InfiniBand packets.
	IBVServiceLevel int

	// OFIProvider (GEX_OFI_PROVIDER) is the provider of libfabric to use, such as "cxi".
	OFIProvider string
	// OFIDomain (GEX_OFI_DOMAIN) is its adapter or interface, such as "cxi1".
	OFIDomain string

	// Verbose (GEX_VERBOSE) has each rank say on standard error which conduits it uses, and why.
	Verbose bool

	// Logger takes the runtime's events, and is behind Client.Logger. Its handler must not call gex.
	Logger *slog.Logger
	// Log (GEX_LOG) is "off", "debug", "info", "warn" or "error". If Logger is nil, events from that level up go to
	// standard error.
	Log string
	// CountCalls (GEX_COUNT_CALLS) fills Stats.Calls, which slows transfers to shared memory.
	CountCalls bool
	// CPUProfile (GEX_CPU_PROFILE) is a directory in which each rank writes a CPU profile, or "off".
	CPUProfile string
}
