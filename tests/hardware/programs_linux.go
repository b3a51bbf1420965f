package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gogex/gogex/internal/diag/benchfmt"
)

// realClasses are in the order in which a device is looked for. OpenCL is last, as it may be another view of one of
// the others, or the CPU.
var realClasses = []string{"cuda", "hip", "ze", "cnrt", "xpu", "opencl"}

// allReduceSizes are in bytes.
const allReduceSizes = "4096,262144,16777216"

func classOf(spec string) string {
	class, _, _ := strings.Cut(spec, ":")
	return class
}

func gexinfo(s *session) ([]string, error) { return []string{s.command("gexinfo"), "-json"}, nil }

// findings is a part of gexinfo's JSON.
type findings struct {
	Kinds []struct {
		Class   string
		Devices []struct{ Spec, Description, Missing string }
	}
	Conduits []struct{ Name, Missing string }
	Problems []string
}

func (f findings) conduitNotes() []string {
	var names []string
	for _, c := range f.Conduits {
		if c.Missing == "" {
			names = append(names, c.Name)
		}
	}
	return []string{"has the conduits " + strings.Join(names, ", ")}
}

func readGexinfo(s *session, stdout []byte, r *result) error {
	var found findings
	if err := json.Unmarshal(stdout, &found); err != nil {
		return fmt.Errorf("reading gexinfo's JSON: %w", err)
	}
	s.report.Gexinfo, r.Notes = stdout, append(found.Problems, s.chooseKind(found)...)
	if s.report.Hosts == nil {
		r.Notes = append(r.Notes, s.kindNote()...)
	}
	return nil
}

// chooseKind chooses the devices if none are chosen yet. One that does not open is still chosen: to pass on the next
// would hide the fault.
func (s *session) chooseKind(found findings) (notes []string) {
	for _, class := range realClasses {
		for _, k := range found.Kinds {
			if k.Class != class {
				continue
			}
			for _, d := range k.Devices {
				if notes = append(notes, "found "+d.Spec+": "+d.Description+d.Missing); s.kind == "" {
					if s.kind = d.Spec; len(k.Devices) > 1 && class != "opencl" { // whose devices may be of any sort
						s.kind = class
					}
				}
			}
		}
	}
	return notes
}

func (s *session) kindNote() []string {
	if s.kind == "" {
		return nil
	}
	return []string{"the cases run on " + s.kind}
}

func gexbench(s *session) ([]string, error) {
	return []string{s.command("gexbench"), "-json", "-kind", s.kind, "-in-place", // as PyTorch's is
		"-bench", "ccl-allreduce,ccl-allreduce-by-hand", "-sizes", allReduceSizes}, nil
}

func readGexbench(_ *session, stdout []byte, r *result) error {
	measured, err := benchfmt.Parse(stdout)
	for _, m := range measured.Results {
		by := "staging"
		if m.Path != "" {
			by, r.Notes = "gogex", []string{pathNote(measured.Ranks, m.Path)}
		}
		r.Figures = append(r.Figures, figure{"allreduce", by, m.Bytes, m.NsPerOp})
	}
	return err
}

// torchScript times an allreduce as gexbench does: it enqueues a loop of about 50 ms, and waits once. The ranks find one
// another through a file.
const torchScript = `
import faulthandler, os, signal, sys, time
faulthandler.register(signal.SIGQUIT)
os.environ.setdefault("NCCL_MULTI_RANK_GPU_ENABLE", "1"); os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
import torch, torch.distributed as dist
backend, index, file, sizes = sys.argv[1:]
rank, gpu = int(os.environ["GEX_RANK"]), backend == "nccl"
if gpu and not torch.cuda.is_available(): sys.exit("this PyTorch can use no GPU")
if gpu: torch.cuda.set_device(int(index or rank % torch.cuda.device_count()))
dist.init_process_group(backend, init_method="file://" + file, rank=rank, world_size=2)
def loop(x: torch.Tensor, n: int) -> float:
    start = time.perf_counter()
    for _ in range(n): dist.all_reduce(x)
    x[0].item()
    return (time.perf_counter() - start) / n
for size in map(int, sizes.split(",")):
    x = torch.zeros(size // 4, device="cuda" if gpu else "cpu"); loop(x, 2)
    n = torch.tensor([int(0.05 / loop(x, 3)) + 3], device=x.device); dist.broadcast(n, 0)
    seconds = loop(x, int(n))
    if rank == 0: print("took", size, seconds * 1e9)
if rank == 0: print("note PyTorch", torch.__version__, "with", backend, torch.cuda.nccl.version() if gpu else "")
dist.destroy_process_group()
`

func nccl(s *session) ([]string, error) {
	if !slices.Contains([]string{"cuda", "hip"}, classOf(s.kind)) {
		return nil, skip("NCCL runs only on cuda, and RCCL on hip")
	}
	if len(s.launchFlags) > 0 || s.report.Hosts != nil {
		return nil, skip("PyTorch would not follow gexrun's flags and hosts, so the times would not be comparable")
	}
	return torch(s, "nccl")
}

func torch(s *session, backend string) ([]string, error) {
	python, err := exec.LookPath("python3")
	if err != nil {
		return nil, skip("there is no python3 in PATH, to run PyTorch")
	}
	_, index, _ := strings.Cut(s.kind, ":")
	folder, err := os.MkdirTemp(s.scratch, "")
	return []string{python, "-c", torchScript, backend, index, filepath.Join(folder, "store"), allReduceSizes}, err
}

func readTorch(_ *session, stdout []byte, r *result) error {
	for line := range bytes.Lines(stdout) {
		f := figure{What: "allreduce", By: "PyTorch"}
		if _, err := fmt.Sscanf(string(line), "took %d %g", &f.Bytes, &f.NsPerOp); err == nil {
			r.Figures = append(r.Figures, f)
		} else if note, is := strings.CutPrefix(string(line), "note "); is {
			r.Notes = append(r.Notes, strings.TrimSpace(note))
		}
	}
	if len(r.Figures) == 0 {
		return skip("PyTorch gave no times")
	}
	return nil
}
