package ibv

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/gogex/gogex/conduit"
)

func init() {
	conduit.Register(&conduit.Provider{Name: "ibv", Preference: 200, Rounds: 2, Open: open, Probe: installed, Asked: asked})
}

func installed() error {
	if _, err := os.Stat("/dev/infiniband"); err != nil && kernelAdapters() == nil {
		return errors.New("no host has an adapter (/dev/infiniband)") // shown only if that is so
	}
	return nil
}

func asked(settings conduit.Settings) bool {
	return settings.Int("GEX_IBV_PORT") != 0 ||
		slices.ContainsFunc([]string{"GEX_IBV_DEVICE", "GEX_IBV_GID_INDEX", "GEX_IBV_PKEY"}, func(name string) bool { return settings(name) != "" })
}

// options describes one rank's end.
type options struct {
	conduit.Job

	Device                     string // empty for any
	Port                       int    // 0 for any
	GIDIndex                   int    // -1 for any
	Partition                  uint16 // its key, or 0 for any
	TrafficClass, ServiceLevel int
	Secondary                  bool // the rank has more to poll, which a rail should not slow when it is idle
}

func open(job *conduit.Job) (conduit.Endpoint, error) {
	key, _ := strconv.ParseUint(job.Settings("GEX_IBV_PKEY"), 0, 16) // it has been checked, or is empty
	config := options{
		Device: job.Settings("GEX_IBV_DEVICE"), Port: job.Settings.Int("GEX_IBV_PORT"), GIDIndex: -1, Partition: uint16(key),
		TrafficClass: job.Settings.Int("GEX_IBV_TRAFFIC_CLASS"), ServiceLevel: job.Settings.Int("GEX_IBV_SERVICE_LEVEL"),
		Job: *job, Secondary: len(job.Peers) < job.Size-1,
	}
	if job.Settings("GEX_IBV_GID_INDEX") != "" {
		config.GIDIndex = job.Settings.Int("GEX_IBV_GID_INDEX")
	}
	raisePinningLimit()
	e := &endpoint{config: config}
	ports, err := findPorts(&e.config)
	if err == nil {
		e.prober, err = newProber(&e.config, ports)
	}
	if err != nil {
		return nil, fmt.Errorf("ibv: %w", err)
	}
	return e, nil
}
