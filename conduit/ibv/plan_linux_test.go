package ibv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// plan takes ranks such as "x:a9,b9": a host, and each port's adapter, and speed. Ports reach one another if the
// wiring gives their adapters one number. It returns each rank's adapter to each, in capitals if writes are flushed.
func plan(ranks string, wiring map[string]int) string {
	var cards []card
	for rank := range strings.FieldsSeq(ranks) {
		host, ports, _ := strings.Cut(rank, ":")
		c := card{Host: host}
		for p := range strings.FieldsFuncSeq(ports, func(r rune) bool { return r == ',' }) {
			c.Ports = append(c.Ports, address{Adapter: p[:1], Speed: int(p[1]), Mailbox: uint32(len(cards))})
		}
		cards = append(cards, c)
	}
	found, last := make([]findings, len(cards)), make([]card, len(cards))
	for rank, c := range cards {
		found[rank] = findings{make([]int, len(c.Ports)), slices.DeleteFunc(probesOf(rank, cards), func(p probe) bool {
			return wiring[c.Ports[p.From].Adapter] != wiring[cards[p.Rank].Ports[p.To].Adapter]
		})}
	}
	joinNetworks(cards, found)
	for rank, c := range cards {
		if last[rank].Host = c.Host; c.Ports != nil {
			for _, place := range chooseRails(rank, cards, found) {
				last[rank].Ports = append(last[rank].Ports, c.Ports[place])
			}
		}
	}
	rows := make([]string, len(cards))
	for rank, c := range last {
		if c.Ports == nil {
			rows[rank] = "none"
			continue
		}
		for peer, r := range routesOf(rank, last) {
			switch {
			case r == nil || cards[peer].Host == c.Host:
				rows[rank] += "-"
			case r.flush:
				rows[rank] += strings.ToUpper(c.Ports[r.rail].Adapter)
			default:
				rows[rank] += c.Ports[r.rail].Adapter
			}
		}
	}
	return strings.Join(rows, " ")
}

func TestChoiceOfRails(t *testing.T) {
	apart := map[string]int{"a": 1, "b": 2, "c": 3}
	for _, c := range []struct {
		name, ranks string
		wiring      map[string]int
		want        string
	}{
		{"one adapter", "x:a1 x:a1 y:a1", nil, "--a --a aa-"},
		{"the fastest", "x:b9,a1 x:b9,a1 y:b9,a1", nil, "--b --b bb-"},
		{"equal ones", "x:a1,b1 x:a1,b1 x:a1,b1 y:a1,b1", nil, "---a ---b ---a AAA-"},
		{"rails apart", "x:a1,b1 x:a1,b1 y:a1,b1 y:a1,b1", apart, "--AA --AB AA-- AB--"},
		{"a fast dead end", "x:c9,a1 y:a1", apart, "-a a-"},
		{"a fast rail that the first host lacks", "x:a1 y:b9,a1 z:b9,a1", apart, "-AA a-B aB-"},
		{"the first host is cut off", "x:c1 y:a1 z:a1", apart, "--- --A -A-"},
		{"another is", "w:a1 x:a1 y:c1 z:a1", apart, "-A-A A--A ---- AA--"},
		{"a rank that comes by another conduit", "x:a1 y:a1 z:", nil, "-A- A-- none"},
	} {
		if got := plan(c.ranks, c.wiring); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestDistances(t *testing.T) {
	sys := t.TempDir()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	// Node 0 has CPUs 0, 1 and 4, and two switches, each with a GPU and an adapter. Node 1 has one of those.
	var adapters []string
	for i, node := range []int{0, 0, 1} {
		bridge := fmt.Sprintf("%s/devices/pci0000:%d0/0000:%[2]d0:01.0/0000:%[2]d1:00.0", sys, i)
		gpu, adapter := fmt.Sprintf("0000:%d3:00.0", i), filepath.Join(sys, fmt.Sprint("class/infiniband/mlx5_", i))
		for link, device := range map[string]string{sys + "/bus/pci/devices/" + gpu: bridge + "/0000:02:00.0/" + gpu, adapter + "/device": bridge + "/0000:02:01.0/0000:04:00.0"} {
			must(os.MkdirAll(device, 0o755))
			must(os.MkdirAll(filepath.Dir(link), 0o755))
			must(os.Symlink(device, link))
			for name, value := range map[string]any{"class": "0x030200", "vendor": "0x10de", "numa_node": node, "local_cpulist": []string{"0-1,4", "2-3"}[node]} {
				must(os.WriteFile(filepath.Join(device, name), fmt.Appendln(nil, value), 0o644))
			}
		}
		adapters = append(adapters, adapter)
	}
	all := []int{0, 1, 2, 3, 4}
	for _, c := range []struct {
		seat
		visible string
		nearest []int
	}{
		{seat{cpus: all, ranks: 8}, "", []int{0, 1, 2}},
		{seat{cpus: []int{4}, ranks: 8}, "", []int{0, 1}},
		{seat{cpus: []int{3}, ranks: 8}, "", []int{2}},
		{seat{cpus: all, local: 1, ranks: 3}, "", []int{1}},
		{seat{cpus: all, local: 1, ranks: 2}, "1,2", []int{2}},
		{seat{cpus: []int{3}, ranks: 3}, "", []int{2}},
		{seat{cpus: []int{3}, local: 5, ranks: 8}, "1", []int{1}},
		{seat{cpus: all, ranks: 1}, "GPU-1234", []int{0, 1, 2}},
		{seat{cpus: all, ranks: 1}, "7", []int{0, 1, 2}},
	} {
		c.getenv = func(name string) string { return map[string]string{"CUDA_VISIBLE_DEVICES": c.visible}[name] }
		distances := c.distances(adapters)
		nearest := slices.DeleteFunc([]int{0, 1, 2}, func(i int) bool { return distances[i] > slices.Min(distances) })
		if !slices.Equal(nearest, c.nearest) {
			t.Errorf("rank %d of %d on the CPUs %v, seeing %q: got %v, want %v to be least", c.local, c.ranks, c.cpus, c.visible, distances, c.nearest)
		}
	}
}
