package libfabric

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/dl"
)

// An Offer is one way in which a provider gives reliable datagrams and RMA.
type Offer struct {
	Provider, Domain string
	Longest          int  // bytes in a message or a transfer
	DeviceMemory     bool // FI_HMEM
	LocalRegions     bool // FI_MR_LOCAL

	info uintptr // its own copy
}

// Offers lists those of a provider, or of all for "", the best first. Of a domain's, that is one with device memory, and
// then one that leaves keys to the caller, who can make them hard to guess. Those with a link-local address come last.
// Unless remote is set, they include the ones that reach only this host.
func Offers(provider string, remote bool) (all []*Offer, err error) {
	if err := load(); err != nil {
		return nil, err
	}
	reach := uint64(capLocal)
	if remote {
		reach |= capRemote
	}
	for _, caps := range []uint64{reach | capHMEM, reach} {
		for _, keys := range []uint32{0, mrProviderKey} {
			more, err := ask(provider, caps, keys)
			if all = append(all, more...); err != nil {
				return nil, err
			}
		}
	}
	last := slices.DeleteFunc(slices.Clone(all), func(o *Offer) bool { return !o.LinkLocal() })
	return append(slices.DeleteFunc(all, (*Offer).LinkLocal), last...), nil
}

// LinkLocal reports whether its address is one that no router forwards, and whose scope means nothing on another host.
func (o *Offer) LinkLocal() bool {
	info := view[infoHead](o.info)
	return info.addressFormat == addressIPv6 && info.sourceBytes >= unix.SizeofSockaddrInet6 &&
		netip.AddrFrom16(view[unix.RawSockaddrInet6](info.source).Addr).IsLinkLocalUnicast()
}

func ask(provider string, caps uint64, keys uint32) (found []*Offer, err error) {
	address := lib.copyInfo.Call(0)
	if address == 0 {
		return nil, errors.New("fi_dupinfo: out of memory")
	}
	defer lib.freeInfo.Call(address)
	hints := view[infoHead](address)
	hints.caps, hints.mode = capMessages|capRMA|caps, modeContext|modeContext2|modeAsyncIOV
	view[transmitHead](hints.transmit).flags = deliveryComplete
	view[endpointAttributesHead](hints.endpoint).kind = reliableDatagram
	domain := view[domainAttributesHead](hints.domain)
	domain.threading, domain.progress, domain.resources = threadDomain, progressManual, managedResources
	domain.mrMode = mrLocal | mrVirtual | mrAllocated | mrEndpoint | mrHMEM | keys
	if provider != "" {
		view[fabricAttributesHead](hints.fabric).provider = lib.duplicate.Call(uintptr(unsafe.Pointer(dl.CString(provider))))
	}
	var list, result uintptr
	dl.KeepSignalHandlers(func() { // the first call loads the providers
		result = lib.getInfo.Call(lib.version, 0, 0, 0, address, uintptr(unsafe.Pointer(&list)))
	})
	if int32(result) == -codeNoData {
		return nil, nil
	} else if err := status(lib.getInfo, result); err != nil {
		return nil, err
	}
	defer lib.freeInfo.Call(list)
	for each := list; each != 0; each = view[infoHead](each).next {
		if o := newOffer(each); o != nil {
			found = append(found, o)
		}
	}
	return found, nil
}

func newOffer(address uintptr) *Offer {
	info := view[infoHead](address)
	if info.addressFormat == addressString { // whose providers disagree on how to pass one
		return nil
	}
	// It is listed before efa's other fabric, and its limit on messages, about 8 KiB, does not show in max_msg_size. It also
	// needs the target of a transfer to know the initiator.
	if dl.StringAt(view[fabricAttributesHead](info.fabric).name) == "efa-direct" {
		return nil
	}
	domain := view[domainAttributesHead](info.domain)
	o := &Offer{
		Provider: dl.StringAt(view[fabricAttributesHead](info.fabric).provider), Domain: dl.StringAt(domain.name),
		Longest:      int(min(view[endpointAttributesHead](info.endpoint).longest, 1<<30)),
		DeviceMemory: info.caps&capHMEM != 0, LocalRegions: domain.mrMode&mrLocal != 0,
		info: lib.copyInfo.Call(address),
	}
	if o.info == 0 {
		return nil
	}
	view[transmitHead](view[infoHead](o.info).transmit).flags = 0 // each operation says when it is complete
	runtime.AddCleanup(o, func(info uintptr) { lib.freeInfo.Call(info) }, o.info)
	return o
}

func (o *Offer) domain() *domainAttributesHead {
	return view[domainAttributesHead](view[infoHead](o.info).domain)
}

// Inject returns the most bytes that [Port.Inject] takes.
func (o *Offer) Inject() int { return int(view[transmitHead](view[infoHead](o.info).transmit).inject) }

// Receives returns how many may be posted at once.
func (o *Offer) Receives() int { return int(view[receiveHead](view[infoHead](o.info).receive).size) }

func (o *Offer) String() string { return o.Provider + " " + o.Domain }
