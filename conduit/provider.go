package conduit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/core/timeouts"
)

// Provider describes a conduit to the runtime. Only Name and Open are required.
type Provider struct {
	_ struct{} // fields will be added

	// Name is what gexrun -conduit and GEX_CONDUIT call it: lower-case letters, digits and underscores.
	Name string
	// Preference is its place when the conduit is "auto", highest first: smp has 300, ofi 250, ibv 200 and udp 100. With 0 it is
	// used only when it is named.
	Preference int
	// Encrypts says that nothing leaves the host in clear under GEX_UDP_ENCRYPT=1, which rules out any other conduit.
	Encrypts bool
	// Variables lists the GEX_* variables of its own that it reads, so that they draw no warning.
	Variables []string

	// Rounds is how often the cards are exchanged again before Connect. Unless it is 0, an endpoint is a [Negotiator].
	Rounds int

	// Open makes this rank's endpoint, and waits for no other rank. After an error the next conduit is tried, if any.
	// In a job of one rank it is called only if the conduit is named and has a Probe.
	Open func(job *Job) (Endpoint, error)
	// OpenShared takes the place of Open for a conduit over shared memory. The most preferred such conduit comes before
	// all others and is opened in every job, as it carries a rank's messages to itself.
	OpenShared func(job *Job, host Host) (SharedMemory, error)

	// Probe says cheaply whether this host may have the hardware. If it fails on every rank, "auto" does not call Open.
	Probe func() error
	// Asked reports whether the settings name an adapter or the like. Probe is then not called, and an error of Open fails
	// the job unless it is [Unusable]. That error should list what is present.
	Asked func(Settings) bool
	// Addresses returns the IP addresses that it would offer to other hosts, for gexinfo.
	Addresses func(Settings) ([]netip.Prefix, error)
	// Backends returns what it could run over on this host, for gexinfo.
	Backends func() ([]Backend, error)
}

// Backend is one of several transports beneath a conduit, such as a provider of libfabric.
type Backend struct {
	_ struct{} // fields will be added

	Name         string
	Links        []string // its adapters or interfaces
	DeviceMemory bool     // it can reach a device's
}

// Job is what a provider is told of the job and of this rank's place in it.
type Job struct {
	_ struct{} // fields will be added

	Rank, Size int
	Secret     [32]byte      // random, the same on every rank, and for this job and conduit alone
	Timeout    time.Duration // after which a silent peer has failed
	Settings   Settings
	Named      bool // the user asked for this conduit, so there is no other to fall back on

	// OpenShared runs before the ranks have met, and is not told these.
	Peers   []int // in order, the ranks that no more preferred conduit reaches
	OneHost bool  // all ranks have the same loopback interface
	Crowded bool  // ranks outnumber CPUs
	CPUs    int   // that this rank has to itself, rounded down
}

// ContactTimeout returns how long a peer may take to answer a conduit's first packet, given Job.Timeout. It is shorter
// than that, so that the conduit's error, which can say what it tried, comes before the runtime's. It is shorter still
// for a peer that is known to be running.
func ContactTimeout(timeout time.Duration, running bool) time.Duration {
	if running {
		return timeouts.Peer(timeout).ExpectedContact()
	}
	return timeouts.Peer(timeout).FirstContact()
}

// ErrUnusable is in the chain of an error from [Unusable].
var ErrUnusable = errors.New("the hardware is there but cannot be used")

// Unusable marks an error of Open, Connect or Reaches about hardware that is present. It should give the cause and the
// cure: if the job then does without RDMA, it is printed as one warning.
func Unusable(err error) error { return unusable{err} }

type unusable struct{ error }

func (u unusable) Unwrap() []error { return []error{u.error, ErrUnusable} }

// Settings returns the value of a GEX_* variable, or "" if it has none. For one in docs/settings.md that is the value
// in force, which may come from gex.Config: a size is in bytes, and a switch is "0" or "1".
type Settings func(name string) string

// Int returns a setting that is a number or a switch, or else 0.
func (s Settings) Int(name string) int {
	n, _ := strconv.Atoi(s(name))
	return n
}

// Endpoint is one rank's end of a conduit. The runtime calls Card, Connect and Reaches, in that order, and only then
// the methods of Conduit.
type Endpoint interface {
	// Card returns what other ranks need in order to reach this one: from 1 byte to 60 KiB.
	Card() []byte
	// Connect takes every rank's card. That of a rank which has no endpoint is empty. Peers may begin to send before it
	// returns. After an error this rank does without the conduit.
	Connect(ctx context.Context, cards [][]byte) error
	// Reaches returns nil, or why this conduit cannot be used with a rank. Its answer for this rank, or for one with no
	// card, is ignored. Ranks must fall into networks, within each of which every rank reaches every other.
	Reaches(peer int) error
	// Close frees everything, at any time after Open. No other call is under way, and no peer needs any more messages.
	Close() error

	Conduit
}

var registry struct {
	sync.Mutex
	providers []Provider
}

// Register makes a conduit known to the runtime. Call it from an init function. It keeps a copy of the table. It panics
// if that is nil, if the name is malformed or taken, or unless exactly one of Open and OpenShared is set.
func Register(p *Provider) {
	if p == nil {
		panic("conduit: Register of a nil provider")
	}
	registry.Lock()
	defer registry.Unlock()
	var fault string
	switch {
	case p.Name == "" || strings.Trim(p.Name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "":
		fault = "a name is lower-case letters, digits and underscores"
	case p.Name == "auto" || slices.ContainsFunc(registry.providers, func(other Provider) bool { return other.Name == p.Name }):
		fault = "the name is taken"
	case (p.Open == nil) == (p.OpenShared == nil):
		fault = "it needs either Open or OpenShared"
	default:
		registry.providers = append(registry.providers, *p)
		return
	}
	panic(fmt.Sprintf("conduit: Register of %q: %s", p.Name, fault))
}

// Providers returns a copy of each registered provider, the most preferred first, and those that tie in order of name.
func Providers() []Provider {
	registry.Lock()
	defer registry.Unlock()
	return slices.SortedFunc(slices.Values(registry.providers), func(a, b Provider) int {
		return cmp.Or(cmp.Compare(b.Preference, a.Preference), cmp.Compare(a.Name, b.Name))
	})
}
