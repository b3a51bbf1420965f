package hostfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A BatchSystem lists a job's hosts in a variable, or in the file that it names. Slurm is not here, as it also starts the ranks.
type BatchSystem struct {
	Name, Variable string
	read           func(value string) ([]Host, error)
}

// BatchSystems is in the order in which they are looked for.
var BatchSystems = []BatchSystem{
	{"PBS", "PBS_NODEFILE", readSlots}, // a line for each process
	{"Grid Engine", "PE_HOSTFILE", func(path string) ([]Host, error) { return read(path, parseQueueLine) }},
	{"LSF", "LSB_MCPU_HOSTS", parseNamesAndSlots},
	{"LSF", "LSB_DJOB_HOSTFILE", readSlots}, // second, as only the first host need have the file
	{"OAR", "OAR_NODEFILE", readSlots},      // a line for each core
	{"Cobalt", "COBALT_NODEFILE", Read},     // a line for each node, which the job has whole
}

// SignOfBatchJob returns a variable that is set in some batch system's jobs, if any is, whether or not its hosts are listed.
func SignOfBatchJob() string {
	for _, name := range []string{"PBS_JOBID", "LSB_JOBID", "OAR_JOB_ID", "FLUX_URI", "COBALT_JOBID", "LOADL_HOSTFILE"} {
		if os.Getenv(name) != "" {
			return name
		}
	}
	return ""
}

// InBatchJob returns the system whose job gexrun runs in.
func InBatchJob() (system BatchSystem, found bool) {
	at := slices.IndexFunc(BatchSystems, func(b BatchSystem) bool { return b.value() != "" })
	if at < 0 {
		return system, false
	}
	return BatchSystems[at], true
}

func (b BatchSystem) value() string { return strings.TrimSpace(os.Getenv(b.Variable)) }

// Hosts returns each host of the job once, with its slots if the system counts them. A system may add the domain to this
// host's name, or leave it out, and self takes the place of either.
func (b BatchSystem) Hosts(self string) ([]Host, error) {
	entries, err := b.read(b.value())
	hosts := Merge(entries)
	within := func(long, short string) bool {
		return strings.HasPrefix(strings.ToLower(long)+".", strings.ToLower(short)+".")
	}
	alike := func(h Host) bool { return within(h.Name, self) || within(self, h.Name) }
	if at := slices.IndexFunc(hosts, alike); at >= 0 && !slices.ContainsFunc(hosts[at+1:], alike) {
		hosts[at].Name = self
	}
	return hosts, err
}

// readSlots reads a file in which a bare name is one slot, even if none is repeated.
func readSlots(path string) ([]Host, error) {
	entries, err := Read(path)
	for i := range entries {
		entries[i].Slots = max(entries[i].Slots, 1)
	}
	return entries, err
}

// parseQueueLine reads Grid Engine's host, slots, queue and binding. A host has a line for each of its queues.
func parseQueueLine(hosts []Host, line string) ([]Host, error) {
	words := strings.Fields(line)
	if len(words) < 2 {
		return nil, errors.New("want a host's name and then its slots")
	}
	return parseEntry(hosts, words[0]+":"+words[1])
}

func parseNamesAndSlots(list string) (hosts []Host, err error) {
	for pair := range slices.Chunk(strings.Fields(list), 2) {
		entry := strings.Join(pair, " ")
		if hosts, err = parseQueueLine(hosts, entry); err != nil {
			return nil, fmt.Errorf("%.80q: %w", entry, err)
		}
	}
	return hosts, nil
}
