// Package wire defines the messages that conduits carry: their header, their limits, and the runtime's own handlers.
//
// A message is a header word, the argument words, then the payload, all little-endian:
//
//	| header | arg 0 | ... | arg n-1 | payload ... |
package wire

// Version changes whenever the format of a message, of shared memory or of what gexrun exchanges does. A job's ranks
// and its gexrun have one version.
const Version = 8

// Limits on a message.
const (
	MaxUserArgs = 8
	MaxArgs     = MaxUserArgs + 5 // a long message adds its destination and handler
	MaxPayload  = 64 << 10
)

// Header is the first word of a message.
//
//	63        36 35    32 31          0
//	|   token   |  args  |   handler   |
//
// A request with a token other than zero gets exactly one Answer that bears it.
type Header uint64

// NewHeader packs a header.
func NewHeader(handler HandlerID, args int, token uint32) Header {
	return Header(handler) | Header(args)<<32 | Header(token)<<36
}

// Handler returns the handler that the message runs.
func (h Header) Handler() HandlerID { return HandlerID(h) }

// Args returns the number of argument words.
func (h Header) Args() int { return int(h >> 32 & 15) }

// Token returns what ties an answer to its request.
func (h Header) Token() uint32 { return uint32(h >> 36) }

// HandlerID names a handler on the rank that receives the message.
type HandlerID uint32

// The runtime's own handlers. Each one's arguments are described where it is served.
const (
	Answer HandlerID = iota
	Ping
	Dropped
	Describe
	Revoke
	Put
	Get
	Move
	Atomic
	Long
	Packet
	Proxy
	ProxyResult
	Word
	GPU
	Stranded
	TeamEager
	TeamData
	TeamAudit
	TeamBroken
	TeamLeave
	TeamCreateGroup
	TeamNote
	TeamAgreement
	TeamWrite
	FirstUserHandler
)

var handlerNames = [FirstUserHandler]string{
	Answer: "answer", Ping: "ping", Dropped: "dropped request", Describe: "describe segment", Revoke: "revoke segment",
	Put: "put", Get: "get", Move: "move", Atomic: "atomic", Long: "long message", Packet: "batch",
	Proxy: "device proxy operation", ProxyResult: "device proxy result", Word: "device signal", GPU: "GPU in use",
	Stranded:  "stranded wait",
	TeamEager: "collective eager message", TeamData: "collective data", TeamAudit: "team audit", TeamBroken: "team broken",
	TeamLeave: "team leave", TeamCreateGroup: "team create group", TeamNote: "team note", TeamAgreement: "team agreement",
	TeamWrite: "collective signal",
}

// String returns what a trace calls a message for the handler.
func (id HandlerID) String() string {
	if id >= FirstUserHandler {
		return "active message"
	}
	return handlerNames[id]
}
