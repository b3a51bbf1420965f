package ofi

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
)

func init() {
	// Before ibv, which would take Omni-Path through its slow emulation of verbs.
	conduit.Register(&conduit.Provider{Name: "ofi", Preference: 250, Open: open, Probe: probe, Asked: asked, Backends: backends})
}

// adapters has, for the hardware that auto takes, a pattern of files that show it, and its providers, the best first.
var adapters = []struct {
	files     string
	providers []string
}{
	{"/sys/class/cxi/cxi*", []string{"cxi"}},
	{"/sys/bus/pci/drivers/efa/*:*", []string{"efa"}},
	{"/sys/class/infiniband/hfi1_*", []string{"opx", "psm2"}},
}

// expected returns the providers for this host's hardware, without loading the library.
func expected() (providers []string) {
	for _, a := range adapters {
		if found, _ := filepath.Glob(a.files); len(found) > 0 { // the pattern is well formed
			providers = append(providers, a.providers...)
		}
	}
	return providers
}

var errNoAdapter = errors.New("no Slingshot, EFA or Omni-Path adapter is there")

func probe() error {
	if expected() == nil {
		return errNoAdapter
	}
	return nil
}

// asked reports whether the settings name something that auto would take.
func asked(settings conduit.Settings) bool {
	provider := settings("GEX_OFI_PROVIDER")
	return provider+settings("GEX_OFI_DOMAIN") != "" && !inSoftware(provider)
}

// core returns a provider's name without those of the layers over it, as "tcp" for "tcp;ofi_rxm".
func core(provider string) string {
	name, _, _ := strings.Cut(provider, ";")
	return strings.ToLower(name)
}

// inSoftware reports whether a provider has no adapter of its own, so that udp or smp would do better.
func inSoftware(provider string) bool {
	return slices.Contains([]string{"tcp", "net", "sockets", "udp", "shm", "sm2"}, core(provider))
}

// cure says what usually keeps a provider from working.
func cure(provider string) string {
	const look = "FI_LOG_LEVEL=warn shows the provider's own reasons"
	switch core(provider) {
	case "cxi":
		return "every rank needs the launcher's SLINGSHOT_VNIS, SLINGSHOT_DEVICES and SLINGSHOT_SVC_IDS, so start the job with srun; " + look
	case "efa":
		return "the hosts need one availability zone, and a security group that allows all traffic to and from itself; " + look
	}
	return "choose another adapter or interface with GEX_OFI_DOMAIN; " + look
}

func open(job *conduit.Job) (conduit.Endpoint, error) {
	named, wanted := job.Settings("GEX_OFI_PROVIDER"), expected()
	switch {
	case !job.Named && inSoftware(named):
		return nil, fmt.Errorf("ofi: provider %s is used only when the conduit is named", named)
	case named != "":
		wanted = []string{named}
	case wanted == nil && !job.Named:
		return nil, fmt.Errorf("ofi: %w", noAdapter(job.Settings("GEX_OFI_DOMAIN")))
	case wanted == nil:
		wanted = []string{"verbs", "tcp"}
	}
	var absent, faulty error
	for _, provider := range wanted {
		offer, err := choose(job, provider)
		if err != nil {
			absent = fmt.Errorf("ofi: %w", err)
			continue
		}
		c, err := newEndpoint(job, offer)
		if err == nil {
			return c, nil
		}
		faulty = errors.Join(faulty, fmt.Errorf("ofi: %v: %w; %s", offer, err, cure(provider)))
	}
	if faulty == nil && asked(job.Settings) {
		return nil, absent
	}
	return nil, conduit.Unusable(cmp.Or(faulty, absent))
}

// usable returns the best offer of each of a provider's domains, or of every provider's.
func usable(provider string, remote bool) (best []*libfabric.Offer, err error) {
	offers, err := libfabric.Offers(provider, remote)
	for _, o := range offers {
		same := func(other *libfabric.Offer) bool { return other.Provider == o.Provider && other.Domain == o.Domain }
		if o.Longest >= bufferSize && !slices.ContainsFunc(best, same) {
			best = append(best, o)
		}
	}
	return best, err
}

// choose returns the domain of a provider that this rank is to use.
func choose(job *conduit.Job, provider string) (*libfabric.Offer, error) {
	offers, err := usable(provider, !job.OneHost || !inSoftware(provider)) // libfabric 2 hides loopback from those who ask for other hosts
	if err != nil {
		return nil, err
	}
	if len(offers) == 0 {
		return nil, missing(provider)
	}
	// A core provider may also be offered under a layer, which is slower.
	first := slices.MinFunc(offers, func(a, b *libfabric.Offer) int { return len(a.Provider) - len(b.Provider) }).Provider
	offers = slices.DeleteFunc(offers, func(o *libfabric.Offer) bool { return o.Provider != first })
	if named := job.Settings("GEX_OFI_DOMAIN"); named != "" {
		if i := slices.IndexFunc(offers, func(o *libfabric.Offer) bool { return o.Domain == named }); i >= 0 {
			return offers[i], nil
		}
		return nil, fmt.Errorf("GEX_OFI_DOMAIN=%q: provider %s has %s", named, first, strings.Join(list(offers)[0].Links, ", "))
	}
	if inSoftware(provider) { // loopback opens no port to other hosts, and reaches none
		return prefer(offers, func(o *libfabric.Offer) bool { return (o.Domain == "lo") == job.OneHost })[0], nil
	}
	if allowed := os.Getenv("SLINGSHOT_DEVICES"); core(provider) == "cxi" {
		offers = prefer(offers, func(o *libfabric.Offer) bool { return slices.Contains(strings.Split(allowed, ","), o.Domain) })
	}
	offers = prefer(offers, func(o *libfabric.Offer) bool { return !o.LinkLocal() })
	return offers[job.Rank%len(offers)], nil
}

// prefer returns the offers that are good, or all if none is.
func prefer(offers []*libfabric.Offer, good func(*libfabric.Offer) bool) []*libfabric.Offer {
	if kept := slices.DeleteFunc(slices.Clone(offers), func(o *libfabric.Offer) bool { return !good(o) }); len(kept) > 0 {
		return kept
	}
	return offers
}

// noAdapter says what there is in place of the domain that is named, if one is.
func noAdapter(domain string) error {
	if domain == "" {
		return errNoAdapter
	}
	present, err := backends()
	if err == nil {
		var names []string
		for _, b := range present {
			names = append(names, b.Name+" on "+strings.Join(b.Links, " or "))
		}
		err = fmt.Errorf("libfabric has %s; unset it, or name the conduit and GEX_OFI_PROVIDER too", cmp.Or(strings.Join(names, ", "), "no provider"))
	}
	return fmt.Errorf("GEX_OFI_DOMAIN=%q: %w; %w", domain, errNoAdapter, err)
}

func missing(provider string) error {
	present, err := backends()
	if err != nil {
		return err
	}
	var names []string
	for _, b := range present {
		names = append(names, b.Name)
	}
	advice := "load the site's or the vendor's libfabric, and check FI_PROVIDER"
	if core(provider) == "cxi" {
		advice += "; " + cure(provider)
	}
	return fmt.Errorf("libfabric has no provider %q that reaches other hosts with messages and RMA; it has %s; %s",
		provider, cmp.Or(strings.Join(names, ", "), "none"), advice)
}

func backends() ([]conduit.Backend, error) {
	offers, err := usable("", true)
	return list(offers), err
}

func list(offers []*libfabric.Offer) (all []conduit.Backend) {
	for _, o := range offers {
		i := slices.IndexFunc(all, func(b conduit.Backend) bool { return b.Name == o.Provider })
		if i < 0 {
			i, all = len(all), append(all, conduit.Backend{Name: o.Provider, DeviceMemory: o.DeviceMemory})
		}
		all[i].Links = append(all[i].Links, o.Domain)
	}
	return all
}
