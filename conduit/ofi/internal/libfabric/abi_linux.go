package libfabric

import "structs"

// All that is taken from the headers is in this file, which a test holds against them. A field's tag is its name in C. A
// type whose name ends in Head is the start of a struct that the library makes.

const (
	capMessages = 1 << 1
	capRMA      = 1 << 2
	capHMEM     = 1 << 47
	capLocal    = 1 << 51
	capRemote   = 1 << 52

	accessRead        = 1 << 8
	accessWrite       = 1 << 9
	accessReceive     = 1 << 10
	accessSend        = 1 << 11
	accessRemoteRead  = 1 << 12
	accessRemoteWrite = 1 << 13

	withCompletion   = 1 << 24
	injectComplete   = 1 << 26
	deliveryComplete = 1 << 28

	modeContext  = 1 << 59
	modeAsyncIOV = 1 << 57
	modeContext2 = 1 << 52

	mrLocal       = 1 << 2
	mrVirtual     = 1 << 4
	mrAllocated   = 1 << 5
	mrProviderKey = 1 << 6
	mrEndpoint    = 1 << 9
	mrHMEM        = 1 << 10

	reliableDatagram = 3
	threadDomain     = 3
	progressManual   = 2
	managedResources = 2
	addressIPv6      = 3
	addressString    = 9
	vectorTable      = 2
	formatMessage    = 2
	waitNone         = 0
	waitFD           = 3
	controlGetWait   = 5
	controlEnable    = 6

	codeAgain     = 11
	codeNoData    = 61
	codeAvailable = 259

	anyAddress  = 1<<64 - 1
	contextSize = 64
)

// The owners of memory.
const (
	System = 0
	CUDA   = 1
	ROCm   = 2
)

type infoHead struct {
	_             structs.HostLayout
	next          uintptr `c:"next"`
	caps          uint64  `c:"caps"`
	mode          uint64  `c:"mode"`
	addressFormat uint32  `c:"addr_format"`
	sourceBytes   uint64  `c:"src_addrlen"`
	_             uint64
	source        uintptr `c:"src_addr"`
	_             [2]uintptr
	transmit      uintptr `c:"tx_attr"`
	receive       uintptr `c:"rx_attr"`
	endpoint      uintptr `c:"ep_attr"`
	domain        uintptr `c:"domain_attr"`
	fabric        uintptr `c:"fabric_attr"`
}

type transmitHead struct {
	_      structs.HostLayout
	_      [2]uint64
	flags  uint64 `c:"op_flags"`
	_      [2]uint64
	inject uint64 `c:"inject_size"`
}

type receiveHead struct {
	_    structs.HostLayout
	_    [6]uint64
	size uint64 `c:"size"`
}

type endpointAttributesHead struct {
	_       structs.HostLayout
	kind    uint32 `c:"type"`
	_       [2]uint32
	longest uint64 `c:"max_msg_size"`
}

type domainAttributesHead struct {
	_         structs.HostLayout
	_         uintptr
	name      uintptr `c:"name"`
	threading uint32  `c:"threading"`
	_         uint32
	progress  uint32 `c:"data_progress"`
	resources uint32 `c:"resource_mgmt"`
	_         uint32
	mrMode    uint32 `c:"mr_mode"`
	keySize   uint64 `c:"mr_key_size"`
}

type fabricAttributesHead struct {
	_        structs.HostLayout
	_        uintptr
	name     uintptr `c:"name"`
	provider uintptr `c:"prov_name"`
}

// objectHead is how every object begins. Its tables are those of its class, in the order of the header.
type objectHead struct {
	_          structs.HostLayout
	_          [2]uintptr
	common     uintptr `c:"fid.ops"`
	own        uintptr `c:"ops"`
	second     uintptr `c:"cm"`
	messages   uintptr `c:"msg"`
	remoteCopy uintptr `c:"rma"`
}

type regionHead struct {
	_          structs.HostLayout
	_          [3]uintptr
	descriptor uintptr `c:"mem_desc"`
	key        uint64  `c:"key"`
}

// The places of functions in their tables, in words.
const (
	slotClose, slotBind, slotControl         = 1, 2, 3
	slotDomain, slotTryWait                  = 1, 5
	slotOpenVector, slotOpenQueue, slotOpen  = 1, 2, 3
	slotRegister, slotInsert, slotName       = 3, 1, 2
	slotReceive, slotSend, slotInject        = 1, 6, 7
	slotCancel                               = 1
	slotRead, slotWrite                      = 3, 6
	slotPoll, slotPollError, slotDescribeOwn = 1, 3, 7
)

type vectorAttributes struct {
	_     structs.HostLayout
	kind  uint32 `c:"type"`
	count uint64 `c:"count"`
	_     [4]uint64
}

type queueAttributes struct {
	_      structs.HostLayout
	size   uint64 `c:"size"`
	_      uint64
	format uint32 `c:"format"`
	wait   uint32 `c:"wait_obj"`
	_      [2]uint64
}

// A type whose name ends in Padded has grown since libfabric 1.17, and has room for that.
type regionAttributesPadded struct {
	_      structs.HostLayout
	spans  uintptr `c:"mr_iov"`
	count  uint64  `c:"iov_count"`
	access uint64  `c:"access"`
	_      uint64
	key    uint64 `c:"requested_key"`
	_      [3]uint64
	owner  uint32 `c:"iface"`
	device uint64 `c:"device"`
	_      [16]uint64
}

type span struct {
	_       structs.HostLayout
	address uintptr `c:"iov_base"`
	bytes   uint64  `c:"iov_len"`
}

type remoteSpan struct {
	_       structs.HostLayout
	address uint64 `c:"addr"`
	bytes   uint64 `c:"len"`
	key     uint64 `c:"key"`
}

type message struct {
	_           structs.HostLayout
	spans       uintptr `c:"msg_iov"`
	descriptors uintptr `c:"desc"`
	count       uint64  `c:"iov_count"`
	peer        uint64  `c:"addr"`
	context     uintptr `c:"context"`
	_           uint64
}

type transfer struct {
	_           structs.HostLayout
	spans       uintptr `c:"msg_iov"`
	descriptors uintptr `c:"desc"`
	count       uint64  `c:"iov_count"`
	peer        uint64  `c:"addr"`
	remote      uintptr `c:"rma_iov"`
	remoteCount uint64  `c:"rma_iov_count"`
	context     uintptr `c:"context"`
	_           uint64
}

type queueEntry struct {
	_       structs.HostLayout
	context uintptr `c:"op_context"`
	_       uint64
	bytes   uint64 `c:"len"`
}

type errorEntryPadded struct {
	_       structs.HostLayout
	context uintptr `c:"op_context"`
	_       [6]uint64
	code    int32   `c:"err"`
	own     int32   `c:"prov_errno"`
	data    uintptr `c:"err_data"`
	_       [8]uint64
}
