package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/gogex/gogex/conduit"
	_ "github.com/gogex/gogex/gex" // for its conduits
	"github.com/gogex/gogex/internal/core/fabric"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

// formatVersion is that of the JSON. Fields may be added within a version.
const formatVersion = 1

// In a report, Missing is empty for what can be used, and otherwise says why it cannot.
type report struct {
	Version    int             `json:"version"`
	Arch       string          `json:"arch"`
	Vectors    string          `json:"vectors"`
	Kinds      []kindInfo      `json:"kinds"`
	Conduits   []conduitInfo   `json:"conduits"`
	Interfaces []interfaceInfo `json:"interfaces"`
	Settings   []settingInfo   `json:"settings"`
	Problems   []string        `json:"problems,omitempty"`
}

type kindInfo struct {
	Class    string       `json:"class"`
	Features []string     `json:"features"`
	Devices  []deviceInfo `json:"devices"`
	Missing  string       `json:"missing,omitempty"`
}

type deviceInfo struct {
	Spec        string `json:"spec"`
	Description string `json:"description,omitempty"`
	Missing     string `json:"missing,omitempty"`
}

type conduitInfo struct {
	Name    string `json:"name"`
	Port    string `json:"port,omitempty"` // of the adapter
	Missing string `json:"missing,omitempty"`

	Providers []providerInfo `json:"providers,omitempty"` // that it could run over
}

type providerInfo struct {
	Name         string   `json:"name"`
	Domains      []string `json:"domains"`
	DeviceMemory bool     `json:"device_memory"`
}

type interfaceInfo struct {
	Name      string   `json:"name"`
	MTU       int      `json:"mtu"`
	Addresses []string `json:"addresses"` // those offered to other hosts
	Missing   string   `json:"missing,omitempty"`
}

type settingInfo struct {
	Name    string `json:"name"`
	Value   string `json:"value"` // empty when chosen at run time
	Default bool   `json:"default"`
}

func survey(ctx context.Context, environ []string) report {
	r := report{Version: formatVersion, Arch: runtime.GOARCH, Vectors: simd.Level(), Problems: fabric.UnknownSettings(environ)}
	for _, class := range mk.Classes() {
		r.Kinds = append(r.Kinds, surveyClass(class))
	}
	for _, s := range settings.Table {
		given := os.Getenv(s.Name)
		r.Settings = append(r.Settings, settingInfo{Name: s.Name, Value: cmp.Or(given, s.Default), Default: given == ""})
	}
	values, err := fabric.Resolve(settings.Values{}, environ)
	if err != nil {
		r.Problems = append(r.Problems, strings.Split(err.Error(), "\n")...)
		values, _ = settings.Resolve(settings.Values{}, nil)
	}
	var offered []netip.Prefix
	for _, p := range conduit.Providers() {
		r.Conduits = append(r.Conduits, tryConduit(ctx, p, values))
		if p.Addresses != nil {
			addresses, err := p.Addresses(fabric.Settings(values))
			if offered = append(offered, addresses...); err != nil {
				r.Problems = append(r.Problems, err.Error())
			}
		}
	}
	if r.Interfaces, err = surveyInterfaces(offered, values.UDPInterface); err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	return r
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

func surveyClass(class mk.Class) kindInfo {
	info := kindInfo{Class: class.Name, Features: features(class), Devices: []deviceInfo{}}
	count, err := mk.Count(class.Name)
	if info.Missing = textOf(errors.Unwrap(err)); err == nil && count == 0 {
		info.Missing = "its driver finds no device"
	}
	for i := range count {
		device := deviceInfo{Spec: fmt.Sprintf("%s:%d", class.Name, i)}
		kind, err := mk.Open(device.Spec)
		if err == nil {
			device.Description, err = kind.String(), kind.Close()
		}
		device.Missing = textOf(err)
		info.Devices = append(info.Devices, device)
	}
	return info
}

// features lists what a class has hooks for. A device or driver may still decline some.
func features(c mk.Class) []string {
	has := []string{}
	for _, feature := range []struct {
		name string
		has  bool
	}{
		{"pinned", c.AllocPinned != nil}, {"streams", c.StreamCreate != nil}, {"holds", c.Hold != nil},
		{"ordered-alloc", c.AllocAsync != nil}, {"peer", c.PeerAccess != nil}, {"ipc", c.Export != nil}, {"rdma", c.Expose != nil},
		{"kernels", c.Reduce != nil}, {"wrap", c.WrapMemory != nil},
	} {
		if feature.has {
			has = append(has, feature.name)
		}
	}
	return has
}

// tryConduit connects two ranks within this process.
func tryConduit(ctx context.Context, p conduit.Provider, values settings.Values) conduitInfo {
	info := conduitInfo{Name: p.Name}
	if p.Backends != nil {
		backends, _ := p.Backends() // the trial reports the same cause
		for _, b := range backends {
			info.Providers = append(info.Providers, providerInfo{b.Name, b.Links, b.DeviceMemory})
		}
	}
	values.Conduit, values.UDPInterface, values.Verbose = p.Name, "", false
	fabrics, err := fabric.InProcess(ctx, 2, values)
	for rank, f := range fabrics {
		info.Port = f.Link(1 - rank)
		err = cmp.Or(err, f.Close())
	}
	info.Missing = strings.TrimSuffix(textOf(err), fabric.TryAuto)
	return info
}

func surveyInterfaces(offered []netip.Prefix, filter string) ([]interfaceInfo, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing network interfaces: %w", err)
	}
	var infos []interfaceInfo
	for _, nic := range all {
		info := interfaceInfo{Name: nic.Name, MTU: nic.MTU, Addresses: []string{}}
		addresses, _ := nic.Addrs() // a failure shows as having none
		for _, address := range addresses {
			if slices.ContainsFunc(offered, func(a netip.Prefix) bool { return a.String() == address.String() }) {
				info.Addresses = append(info.Addresses, address.String())
			}
		}
		switch {
		case nic.Flags&net.FlagUp == 0:
			info.Missing, info.Addresses = "it is down", []string{}
		case len(info.Addresses) > 0:
		case filter != "":
			info.Missing = "GEX_UDP_INTERFACE leaves it out"
		case nic.Flags&net.FlagLoopback != 0:
			info.Missing = "loopback serves only a job on one host"
		default:
			info.Missing = "it has no address that another host could use"
		}
		infos = append(infos, info)
	}
	return infos, nil
}
