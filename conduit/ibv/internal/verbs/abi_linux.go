package verbs

import "structs"

// These mirror verbs.h on 64-bit Linux. A field's tag is its name there, and a test holds each against the header.
// Structs that the library allocates are declared only as far as they are read.

// The operations and flags of a [SendRequest].
const (
	OpWrite = 0
	OpSend  = 3 // with immediate data
	OpRead  = 4

	Fence    = 1 << 0
	Signaled = 1 << 1
	Inline   = 1 << 3
)

// What a registration allows.
const (
	LocalWrite  = 1 << 0
	RemoteWrite = 1 << 1
	RemoteRead  = 1 << 2
	// Relaxed lets the adapter's writes reach memory in any order. A completion here still follows all that came before it.
	Relaxed = 1 << 20
)

// The statuses of a [Completion] that are told apart.
const (
	Success       = 0
	QueueError    = 2
	Flushed       = 5
	RetryExceeded = 12
)

// The kinds of [Event] that are told apart.
const (
	CompletionsError = 0
	QueueFatal       = 1
	QueueBadRequest  = 2
	QueueBadAccess   = 3
	DeviceFatal      = 8
	PortUp           = 9
	PortDown         = 10
	LIDChanged       = 11
	KeysChanged      = 12
	ReceivesError    = 14
	GIDsChanged      = 18
)

// RouteHeader is the bytes that precede a datagram in its receive buffer.
const RouteHeader = 40

const (
	transportIB  = 0
	portActive   = 4
	linkEthernet = 2
	portNeedsGID = 1
	typeReliable = 2
	typeDatagram = 4
	forkUnneeded = 2

	stateReset          = 0
	stateInit           = 1
	stateReadyToReceive = 2
	stateReadyToSend    = 3
	stateError          = 6

	withState       = 1 << 0
	withAccess      = 1 << 3
	withPartition   = 1 << 4
	withPort        = 1 << 5
	withQueueKey    = 1 << 6
	withPath        = 1 << 7
	withMTU         = 1 << 8
	withTimeout     = 1 << 9
	withRetries     = 1 << 10
	withBusyRetries = 1 << 11
	withReceivePSN  = 1 << 12
	withReads       = 1 << 13
	withBusyDelay   = 1 << 15
	withSendPSN     = 1 << 16
	withPeerReads   = 1 << 17
	withPeer        = 1 << 20
)

// A Span is registered memory that a request reads or fills.
type Span struct {
	_      structs.HostLayout
	Addr   uintptr `c:"addr"`
	Length uint32  `c:"length"`
	Key    uint32  `c:"lkey"`
}

// A SendRequest is a send, a write or a read.
type SendRequest struct {
	_         structs.HostLayout
	ID        uint64  `c:"wr_id"`
	next      uintptr `c:"next"`
	spans     uintptr `c:"sg_list"`
	spanCount int32   `c:"num_sge"`
	Op        uint32  `c:"opcode"`
	Flags     uint32  `c:"send_flags"`
	Immediate uint32  `c:"imm_data"`
	Remote    uint64  `c:"wr.rdma.remote_addr,wr.ud.ah"`
	RemoteKey uint32  `c:"wr.rdma.rkey,wr.ud.remote_qpn"`
	queueKey  uint32  `c:"wr.ud.remote_qkey"`
	_         [72]byte
}

type receiveRequest struct {
	_         structs.HostLayout
	id        uint64  `c:"wr_id"`
	next      uintptr `c:"next"`
	spans     uintptr `c:"sg_list"`
	spanCount int32   `c:"num_sge"`
}

// A Completion is the end of a request. If its Status is not Success, only ID and Queue say more.
type Completion struct {
	_         structs.HostLayout
	ID        uint64 `c:"wr_id"`
	Status    uint32 `c:"status"`
	_         uint32
	Vendor    uint32 `c:"vendor_err"`
	Length    uint32 `c:"byte_len"`
	Immediate uint32 `c:"imm_data"`
	Queue     uint32 `c:"qp_num"`
	_         [16]byte
}

type deviceHead struct {
	_         structs.HostLayout
	_         [20]byte
	transport int32    `c:"transport_type"`
	name      [64]byte `c:"name"`
	_         [320]byte
	sysfs     [256]byte `c:"ibdev_path"`
}

type contextHead struct {
	_          structs.HostLayout
	_          [12]uintptr
	poll       uintptr `c:"ops.poll_cq"`
	notify     uintptr `c:"ops.req_notify_cq"`
	_          [7]uintptr
	postShared uintptr `c:"ops.post_srq_recv"`
	_          [4]uintptr
	postSend   uintptr `c:"ops.post_send"`
	postOwn    uintptr `c:"ops.post_recv"`
	_          [44]byte
	events     int32 `c:"async_fd"`
}

type asyncEvent struct {
	_       structs.HostLayout
	element uintptr `c:"element"`
	kind    uint32  `c:"event_type"`
}

type regionHead struct {
	_         structs.HostLayout
	_         [36]byte
	localKey  uint32 `c:"lkey"`
	remoteKey uint32 `c:"rkey"`
}

type queueHead struct {
	_      structs.HostLayout
	_      [52]byte
	number uint32 `c:"qp_num"`
}

type channelHead struct {
	_  structs.HostLayout
	_  uintptr
	fd int32 `c:"fd"`
}

type deviceAttributes struct {
	_           structs.HostLayout
	_           [80]byte
	regionBytes uint64 `c:"max_mr_size"`
	_           [24]byte
	queueDepth  int32 `c:"max_qp_wr"`
	_           [16]byte
	completions int32 `c:"max_cqe"`
	_           [8]byte
	readsServed int32 `c:"max_qp_rd_atom"`
	_           [8]byte
	readsMade   int32 `c:"max_qp_init_rd_atom"`
	_           [56]byte
	sharedDepth int32 `c:"max_srq_wr"`
	_           [7]byte
	ports       uint8 `c:"phys_port_cnt"`
}

type portAttributes struct {
	_            structs.HostLayout
	state        uint32 `c:"state"`
	_            uint32
	mtu          uint32 `c:"active_mtu"`
	gids         int32  `c:"gid_tbl_len"`
	_            uint32
	messageBytes uint32 `c:"max_msg_sz"`
	_            [8]byte
	keys         uint16 `c:"pkey_tbl_len"`
	lid          uint16 `c:"lid"`
	_            [7]byte
	width        uint8 `c:"active_width"`
	speed        uint8 `c:"active_speed"`
	_            uint8
	link         uint8 `c:"link_layer"`
	flags        uint8 `c:"flags"`
	_            [4]byte
}

type sharedQueueAttributes struct {
	_     structs.HostLayout
	_     uintptr
	depth uint32 `c:"attr.max_wr"`
	spans uint32 `c:"attr.max_sge"`
	_     uint32
}

type newQueueAttributes struct {
	_            structs.HostLayout
	_            uintptr
	sendCQ       uintptr `c:"send_cq"`
	receiveCQ    uintptr `c:"recv_cq"`
	shared       uintptr `c:"srq"`
	sends        uint32  `c:"cap.max_send_wr"`
	receives     uint32  `c:"cap.max_recv_wr"`
	sendSpans    uint32  `c:"cap.max_send_sge"`
	receiveSpans uint32  `c:"cap.max_recv_sge"`
	inline       uint32  `c:"cap.max_inline_data"`
	kind         uint32  `c:"qp_type"`
	_            int32
}

type pathAttributes struct {
	_            structs.HostLayout
	_            [0]uint64
	gid          [16]byte `c:"grh.dgid"`
	_            uint32
	gidIndex     uint8 `c:"grh.sgid_index"`
	hops         uint8 `c:"grh.hop_limit"`
	trafficClass uint8 `c:"grh.traffic_class"`
	_            uint8
	lid          uint16 `c:"dlid"`
	serviceLevel uint8  `c:"sl"`
	_            [2]byte
	global       uint8 `c:"is_global"`
	port         uint8 `c:"port_num"`
}

type queueAttributes struct {
	_           structs.HostLayout
	state       uint32 `c:"qp_state"`
	_           uint32
	mtu         uint32 `c:"path_mtu"`
	_           uint32
	queueKey    uint32 `c:"qkey"`
	receivePSN  uint32 `c:"rq_psn"`
	sendPSN     uint32 `c:"sq_psn"`
	peer        uint32 `c:"dest_qp_num"`
	access      uint32 `c:"qp_access_flags"`
	_           [20]byte
	path        pathAttributes `c:"ah_attr"`
	_           pathAttributes
	partition   uint16 `c:"pkey_index"`
	_           [4]byte
	readsMade   uint8 `c:"max_rd_atomic"`
	readsServed uint8 `c:"max_dest_rd_atomic"`
	busyDelay   uint8 `c:"min_rnr_timer"`
	port        uint8 `c:"port_num"`
	timeout     uint8 `c:"timeout"`
	retries     uint8 `c:"retry_cnt"`
	busyRetries uint8 `c:"rnr_retry"`
	_           [11]byte
}
