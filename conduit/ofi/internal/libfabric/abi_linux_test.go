package libfabric

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func slot(table, function string) string { return "offsetof(fi_" + table + ", " + function + ") / 8" }

var values = map[string]uint64{
	"FI_MSG": capMessages, "FI_RMA": capRMA, "FI_HMEM": capHMEM, "FI_LOCAL_COMM": capLocal, "FI_REMOTE_COMM": capRemote,
	"FI_READ": accessRead, "FI_WRITE": accessWrite, "FI_RECV": accessReceive, "FI_SEND": accessSend,
	"FI_REMOTE_READ": accessRemoteRead, "FI_REMOTE_WRITE": accessRemoteWrite,
	"FI_COMPLETION": withCompletion, "FI_INJECT_COMPLETE": injectComplete, "FI_DELIVERY_COMPLETE": deliveryComplete,
	"FI_CONTEXT": modeContext, "FI_ASYNC_IOV": modeAsyncIOV, "FI_CONTEXT2": modeContext2,
	"FI_MR_LOCAL": mrLocal, "FI_MR_VIRT_ADDR": mrVirtual, "FI_MR_ALLOCATED": mrAllocated, "FI_MR_PROV_KEY": mrProviderKey,
	"FI_MR_ENDPOINT": mrEndpoint, "FI_MR_HMEM": mrHMEM,
	"FI_EP_RDM": reliableDatagram, "FI_THREAD_DOMAIN": threadDomain, "FI_PROGRESS_MANUAL": progressManual,
	"FI_RM_ENABLED": managedResources, "FI_SOCKADDR_IN6": addressIPv6, "FI_ADDR_STR": addressString,
	"FI_AV_TABLE": vectorTable, "FI_CQ_FORMAT_MSG": formatMessage,
	"FI_WAIT_NONE": waitNone, "FI_WAIT_FD": waitFD, "FI_GETWAIT": controlGetWait, "FI_ENABLE": controlEnable,
	"FI_EAGAIN": codeAgain, "FI_ENODATA": codeNoData, "FI_EAVAIL": codeAvailable,
	"FI_ADDR_UNSPEC": anyAddress, "sizeof(fi_context2)": contextSize,
	"FI_HMEM_SYSTEM": System, "FI_HMEM_CUDA": CUDA, "FI_HMEM_ROCR": ROCm,

	slot("ops", "close"): slotClose, slot("ops", "bind"): slotBind, slot("ops", "control"): slotControl,
	slot("ops_fabric", "domain"): slotDomain, slot("ops_fabric", "trywait"): slotTryWait,
	slot("ops_domain", "av_open"): slotOpenVector, slot("ops_domain", "cq_open"): slotOpenQueue, slot("ops_domain", "endpoint"): slotOpen,
	slot("ops_mr", "regattr"): slotRegister, slot("ops_av", "insert"): slotInsert, slot("ops_cm", "getname"): slotName,
	slot("ops_msg", "recv"): slotReceive, slot("ops_msg", "sendmsg"): slotSend, slot("ops_msg", "inject"): slotInject,
	slot("ops_rma", "readmsg"): slotRead, slot("ops_rma", "writemsg"): slotWrite, slot("ops_ep", "cancel"): slotCancel,
	slot("ops_cq", "read"): slotPoll, slot("ops_cq", "readerr"): slotPollError, slot("ops_cq", "strerror"): slotDescribeOwn,
}

var structures = map[string]any{
	"fi_info": infoHead{}, "fi_tx_attr": transmitHead{}, "fi_rx_attr": receiveHead{}, "fi_ep_attr": endpointAttributesHead{},
	"fi_domain_attr": domainAttributesHead{}, "fi_fabric_attr": fabricAttributesHead{}, "fid_ep": objectHead{}, "fid_mr": regionHead{},
	"fi_av_attr": vectorAttributes{}, "fi_cq_attr": queueAttributes{}, "fi_mr_attr": regionAttributesPadded{},
	"iovec": span{}, "fi_rma_iov": remoteSpan{}, "fi_msg": message{}, "fi_msg_rma": transfer{},
	"fi_cq_msg_entry": queueEntry{}, "fi_cq_err_entry": errorEntryPadded{},
}

func TestDeclarationsAreTheHeaders(t *testing.T) {
	var source strings.Builder
	for _, header := range []string{"fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"} {
		fmt.Fprintf(&source, "#include \"%s/%s.h\"\n", doubles.LibfabricHeaders(t), header)
	}
	assert := func(format string, args ...any) { fmt.Fprintf(&source, "static_assert("+format+");\n", args...) }
	for expression, value := range values {
		assert("%s == %dULL", expression, value)
	}
	for _, class := range []string{"fabric", "domain", "av", "cq"} {
		assert("offsetof(fid_%s, ops) == offsetof(fid_ep, ops)", class)
	}
	assert("offsetof(fid_domain, mr) == offsetof(fid_ep, cm)")
	for name, value := range structures {
		layout, relation := reflect.TypeOf(value), "=="
		if strings.HasSuffix(layout.Name(), "Head") {
			relation = ">="
		} else if strings.HasSuffix(layout.Name(), "Padded") {
			relation = "<="
		}
		assert("sizeof(%s) %s %d", name, relation, layout.Size())
		for field := range layout.Fields() {
			if member := field.Tag.Get("c"); field.Name != "_" {
				assert("offsetof(%[1]s, %[2]s) == %[3]d && sizeof(%[1]s{}.%[2]s) == %[4]d", name, member, field.Offset, field.Type.Size())
			}
		}
	}
	compiler := exec.CommandContext(t.Context(), testenv.Tool(t, "g++", "g++"), "-std=c++17", "-fsyntax-only", "-x", "c++", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestNoDeclarationGoesUnchecked(t *testing.T) {
	declared, err := os.ReadFile("abi_linux.go")
	if err != nil {
		t.Fatal(err)
	}
	constants := 0
	for _, names := range regexp.MustCompile(`(?m)^\t[\w, ]+ = `).FindAllString(string(declared), -1) {
		constants += 1 + strings.Count(names, ",")
	}
	if types := strings.Count(string(declared), "\ntype "); constants != len(values) || types != len(structures) {
		t.Errorf("there are %d constants and %d structs, of which %d and %d are checked", constants, types, len(values), len(structures))
	}
}
