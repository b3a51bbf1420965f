package ibv

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// seat is what is known of where a rank runs in its host.
type seat struct {
	cpus         []int
	local, ranks int // its place among the host's ranks, and their number
	getenv       func(string) string
}

// distances says how far each adapter is from the rank, given their folders in sysfs. A GPU that is the only visible one
// counts most, then the rank's CPUs, and then the GPU that goes with its place.
func (s seat) distances(adapters []string) []int {
	distances := make([]int, len(adapters))
	if len(slices.Compact(slices.Clone(adapters))) == 1 {
		return distances
	}
	gpu, sure := s.gpu(filepath.Join(adapters[0], "../../../bus/pci/devices"))
	for i, adapter := range adapters {
		device, err := filepath.EvalSymlinks(filepath.Join(adapter, "device"))
		if err != nil {
			continue
		}
		if gpu != "" {
			distances[i] = fromGPU(device, gpu)
		}
		if list := attribute(device, "local_cpulist"); !sure && list != "" && !holdsAny(list, s.cpus) {
			distances[i] += otherNode + 1
		}
	}
	return distances
}

func attribute(device, name string) string {
	text, _ := os.ReadFile(filepath.Join(device, name))
	return strings.TrimSpace(string(text))
}

// holdsAny takes a list such as "0-3,8".
func holdsAny(list string, cpus []int) bool {
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if slices.ContainsFunc(cpus, func(cpu int) bool { return first <= cpu && cpu <= last }) {
			return true
		}
	}
	return false
}

// The distances between devices that have no PCI bridge above them both. Those that have one are nearer.
const sameNode, otherNode = 100, 101

// fromGPU counts the bridges from a GPU up to the first that it shares with a device.
func fromGPU(device, gpu string) int {
	for steps, above := 0, gpu; strings.Contains(filepath.Base(above), ":"); steps, above = steps+1, filepath.Dir(above) {
		if strings.HasPrefix(device, above+"/") {
			return steps
		}
	}
	if attribute(device, "numa_node") == attribute(gpu, "numa_node") {
		return sameNode
	}
	return otherNode
}

// gpuVariables has, by PCI vendor, the variables that narrow a process's list of GPUs, in the order in which they apply.
var gpuVariables = map[string][]string{
	"0x10de": {"CUDA_VISIBLE_DEVICES"}, "0x1002": {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}, "0x8086": {"ZE_AFFINITY_MASK"},
}

// gpu guesses the folder of the rank's GPU, as the program has yet to open one. Drivers number equal GPUs in the order
// of their PCI addresses. A wrong guess costs only speed.
func (s seat) gpu(bus string) (folder string, sure bool) {
	var gpus []string
	var vendor string
	devices, _ := filepath.Glob(filepath.Join(bus, "*"))
	for _, device := range devices {
		class := attribute(device, "class")
		if !strings.HasPrefix(class, "0x03") && !strings.HasPrefix(class, "0x12") { // a display, or an accelerator
			continue
		}
		switch maker := attribute(device, "vendor"); {
		case gpuVariables[maker] == nil, maker == "0x8086" && class == "0x030000": // it only drives the console
		case vendor == "" || maker == vendor:
			gpus, vendor = append(gpus, device), maker
		}
	}
	for _, variable := range gpuVariables[vendor] {
		if s.getenv(variable) == "" {
			continue
		}
		var visible []string
		for entry := range strings.SplitSeq(s.getenv(variable), ",") {
			number, _, _ := strings.Cut(strings.TrimSpace(entry), ".") // a tile is where its GPU is
			i, err := strconv.Atoi(number)
			if err != nil || i < 0 || i >= len(gpus) {
				return "", false
			}
			visible = append(visible, gpus[i])
		}
		gpus, sure = visible, len(visible) == 1
	}
	if !sure && s.ranks > len(gpus) { // so it is not a job with a GPU for each rank
		return "", false
	}
	folder, _ = filepath.EvalSymlinks(gpus[s.local%len(gpus)])
	return folder, sure
}
