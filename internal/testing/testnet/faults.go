package testnet

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// Faults is what the bridge does to UDP as it enters from a host. The zero value is a sound network.
type Faults struct {
	Loss, Duplication float64  // the chance for each packet, from 0 to 1
	Block             bool     // nothing passes
	Isolate           []string // hosts that are cut off from all others
	Mute, Deaf        []string // hosts from which, and to which, nothing passes
	DropFragments     bool
	PathMTU           int    // longer packets vanish, with no ICMP; use it with Options.Segment
	OpenPorts         string // if set, a range such as "50000-50063"; packets to other ports are dropped
	TCP               bool   // the faults hit TCP too, but never ssh
}

// SetFaults replaces the faults, all at once.
func (n *Network) SetFaults(ctx context.Context, f Faults) error {
	family := "ip"
	if n.options.IPv6Only {
		family = "ip6"
	}
	chance := func(p float64) string { return fmt.Sprintf("numgen random mod 1000000 < %d", int(p*1e6)) }
	rules := []string{"meta protocol arp accept", "meta l4proto != udp accept"}
	if f.TCP {
		rules[1] = "meta l4proto != { udp, tcp } accept; tcp sport 22 accept; tcp dport 22 accept"
	}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			rules = append(rules, fmt.Sprintf(format, args...))
		}
	}
	add(f.Block, "drop")
	for _, host := range f.Isolate {
		add(true, "%s saddr %s drop; %[1]s daddr %[2]s drop", family, n.Address(host))
	}
	for _, host := range f.Mute {
		add(true, "%s saddr %s drop", family, n.Address(host))
	}
	for _, host := range f.Deaf {
		add(true, "%s daddr %s drop", family, n.Address(host))
	}
	add(f.DropFragments, "ip frag-off & 0x3fff != 0 drop; ip6 nexthdr ipv6-frag drop")
	add(f.PathMTU > 0, "meta length > %d drop", f.PathMTU)
	add(f.OpenPorts != "", "th dport != %s drop", f.OpenPorts)
	add(f.Loss > 0, "%s drop", chance(f.Loss))
	for _, host := range n.hosts {
		add(f.Duplication > 0, "%s daddr %s %s dup to port-%s", family, n.Address(host), chance(f.Duplication), host)
	}
	_, err := n.administer(ctx, "table netdev faults\ndelete table netdev faults\n"+n.table("faults", 0, rules...), "nft", "-f", "-")
	return err
}

// table returns an nftables table that sees what enters the bridge.
func (n *Network) table(name string, priority int, rules ...string) string {
	return fmt.Sprintf("table netdev %s {\nchain entry {\ntype filter hook ingress devices = { port-%s } priority %d\n%s\n}\n}\n",
		name, strings.Join(n.hosts, ", port-"), priority, strings.Join(rules, "\n"))
}

func (n *Network) counterRules() string { return n.table("count", 1, "meta l4proto udp counter") }

var counted = regexp.MustCompile(`counter packets (\d+)`)

// Datagrams returns how many UDP datagrams have passed the faults and entered the bridge.
func (n *Network) Datagrams(ctx context.Context) (int, error) {
	out, err := n.administer(ctx, "", "nft", "list", "table", "netdev", "count")
	if err != nil {
		return 0, err
	}
	match := counted.FindStringSubmatch(out)
	if match == nil {
		return 0, fmt.Errorf("testnet: no counter in %q", out)
	}
	return strconv.Atoi(match[1])
}

// Bottleneck limits all that a host receives to a rate, behind a queue of 20 ms.
func (n *Network) Bottleneck(ctx context.Context, host string, megabits int) error {
	_, err := n.administer(ctx, "", "tc", "qdisc", "replace", "dev", "port-"+host, "root",
		"tbf", "rate", fmt.Sprintf("%dmbit", megabits), "burst", "64k", "latency", "20ms")
	return err
}

// SetSecondLink pulls out the cable of a host's eth1, or plugs it in again.
func (n *Network) SetSecondLink(ctx context.Context, host string, up bool) error {
	_, err := n.administer(ctx, "", "ip", "link", "set", "second-"+host, map[bool]string{false: "down", true: "up"}[up])
	return err
}

// Sent returns the bytes that have left a host by an interface.
func (n *Network) Sent(host, nic string) (int, error) {
	table, err := os.ReadFile(fmt.Sprintf("%s/%d/net/dev", n.proc, n.sshd[host]))
	if err != nil {
		return 0, err
	}
	const column = 8
	if _, row, found := strings.Cut(string(table), " "+nic+":"); found {
		return strconv.Atoi(strings.Fields(row)[column])
	}
	return 0, fmt.Errorf("testnet: host %s has no interface %s", host, nic)
}
