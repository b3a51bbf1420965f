package verbs

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
)

var constants = map[string]int{
	"IBV_WR_RDMA_WRITE": OpWrite, "IBV_WR_SEND_WITH_IMM": OpSend, "IBV_WR_RDMA_READ": OpRead,
	"IBV_SEND_FENCE": Fence, "IBV_SEND_SIGNALED": Signaled, "IBV_SEND_INLINE": Inline,
	"IBV_ACCESS_LOCAL_WRITE": LocalWrite, "IBV_ACCESS_REMOTE_WRITE": RemoteWrite, "IBV_ACCESS_REMOTE_READ": RemoteRead,
	"IBV_WC_SUCCESS": Success, "IBV_WC_WR_FLUSH_ERR": Flushed, "IBV_WC_RETRY_EXC_ERR": RetryExceeded,
	"IBV_WC_LOC_QP_OP_ERR": QueueError, "IBV_QPS_RESET": stateReset,
	"sizeof(ibv_grh)": RouteHeader, "IBV_TRANSPORT_IB": transportIB, "IBV_PORT_ACTIVE": portActive,
	"IBV_LINK_LAYER_ETHERNET": linkEthernet, "IBV_QPF_GRH_REQUIRED": portNeedsGID,
	"IBV_QPT_RC": typeReliable, "IBV_QPT_UD": typeDatagram,
	"IBV_QPS_INIT": stateInit, "IBV_QPS_RTR": stateReadyToReceive, "IBV_QPS_RTS": stateReadyToSend, "IBV_QPS_ERR": stateError,
	"IBV_QP_STATE": withState, "IBV_QP_ACCESS_FLAGS": withAccess, "IBV_QP_PKEY_INDEX": withPartition,
	"IBV_QP_PORT": withPort, "IBV_QP_QKEY": withQueueKey, "IBV_QP_AV": withPath, "IBV_QP_PATH_MTU": withMTU,
	"IBV_QP_TIMEOUT": withTimeout, "IBV_QP_RETRY_CNT": withRetries, "IBV_QP_RNR_RETRY": withBusyRetries,
	"IBV_QP_RQ_PSN": withReceivePSN, "IBV_QP_MAX_QP_RD_ATOMIC": withReads, "IBV_QP_MIN_RNR_TIMER": withBusyDelay,
	"IBV_QP_SQ_PSN": withSendPSN, "IBV_QP_MAX_DEST_RD_ATOMIC": withPeerReads, "IBV_QP_DEST_QPN": withPeer,
	"IBV_ACCESS_RELAXED_ORDERING": Relaxed, "IBV_FORK_UNNEEDED": forkUnneeded,
	"IBV_EVENT_CQ_ERR": CompletionsError, "IBV_EVENT_QP_FATAL": QueueFatal, "IBV_EVENT_QP_REQ_ERR": QueueBadRequest,
	"IBV_EVENT_QP_ACCESS_ERR": QueueBadAccess, "IBV_EVENT_DEVICE_FATAL": DeviceFatal, "IBV_EVENT_PORT_ACTIVE": PortUp,
	"IBV_EVENT_PORT_ERR": PortDown, "IBV_EVENT_LID_CHANGE": LIDChanged, "IBV_EVENT_PKEY_CHANGE": KeysChanged,
	"IBV_EVENT_SRQ_ERR": ReceivesError, "IBV_EVENT_GID_CHANGE": GIDsChanged,
}

var layouts = map[string]any{
	"ibv_sge": Span{}, "ibv_send_wr": SendRequest{}, "ibv_recv_wr": receiveRequest{}, "ibv_wc": Completion{},
	"ibv_device_attr": deviceAttributes{}, "ibv_port_attr": portAttributes{}, "ibv_srq_init_attr": sharedQueueAttributes{},
	"ibv_qp_init_attr": newQueueAttributes{}, "ibv_ah_attr": pathAttributes{}, "ibv_qp_attr": queueAttributes{},
	"ibv_device": deviceHead{}, "ibv_context": contextHead{}, "ibv_mr": regionHead{}, "ibv_qp": queueHead{},
	"ibv_comp_channel": channelHead{}, "ibv_async_event": asyncEvent{},
}

func TestConstantsAndLayoutsAreTheHeaders(t *testing.T) {
	const header = "/usr/include/infiniband/verbs.h"
	if _, err := os.Stat(header); err != nil {
		testenv.Missing(t, header, "apt-get install libibverbs-dev")
	}
	source := new(strings.Builder)
	equal := func(expression string, value any) {
		fmt.Fprintf(source, "static_assert(%s == %d);\n", expression, value)
	}
	for name, value := range constants {
		equal(name, value)
	}
	for name, value := range layouts {
		layout := reflect.TypeOf(value)
		if !strings.HasSuffix(layout.Name(), "Head") {
			equal("sizeof(struct "+name+")", layout.Size())
		}
		for field := range layout.Fields() {
			if field.Name == "_" {
				continue
			}
			for member := range strings.SplitSeq(field.Tag.Get("c"), ",") {
				equal("offsetof(struct "+name+", "+member+")", field.Offset)
				equal("sizeof(((struct "+name+"*)0)->"+member+")", field.Type.Size())
			}
		}
	}
	compiler := exec.CommandContext(t.Context(), testenv.Tool(t, "g++", "g++"),
		"-std=c++17", "-fsyntax-only", "-include", header, "-x", "c++", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestEveryDeclarationIsHeldAgainstTheHeader(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "abi_linux.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var values, types int
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			values += len(node.Names)
		case *ast.TypeSpec:
			types++
		}
	}
	if values != len(constants) || types != len(layouts) {
		t.Errorf("abi.go has %d constants and %d structs; %d and %d are checked", values, types, len(constants), len(layouts))
	}
}

func TestRetriesFitThePatience(t *testing.T) {
	for patience, want := range map[time.Duration]uint8{0: 8, time.Second: 15, 10 * time.Second: 18, time.Minute: 18, time.Hour: 18} {
		if got := retryTimeout(patience); got != want {
			t.Errorf("%v: got the exponent %d, want %d", patience, got, want)
		}
	}
}
