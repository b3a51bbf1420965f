package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// A device is one that a platform has listed.
type device struct{ platform, id uintptr }

// devices loads the library, and lists at least one device or says why there is none.
var devices = sync.OnceValues(func() (found []device, err error) {
	library, err := dl.Open("libOpenCL.so.1")
	if err != nil {
		return nil, err
	}
	if err := vendorlib.Bind(library, &cl, "cl"); err != nil {
		return nil, err
	}
	dl.KeepSignalHandlers(func() { found, err = listDevices() })
	return found, err
})

func count() (int, error) {
	found, err := devices()
	return len(found), err
}

// listDevices passes over a platform that fails, so that one vendor's stale driver does not hide another's devices.
func listDevices() ([]device, error) {
	platforms, err := vendorlib.List(0, func(n *uint32, ids *uintptr) error {
		return cl.getPlatformIDs.call(uintptr(*n), uintptr(unsafe.Pointer(ids)), uintptr(unsafe.Pointer(n)))
	})
	if len(platforms) == 0 {
		const advice = "no OpenCL platform is installed (pocl-opencl-icd is one for the CPU)"
		if err == nil {
			return nil, errors.New(advice)
		}
		return nil, fmt.Errorf("%s: %w", advice, err)
	}
	var found []device
	var reason error
	for _, platform := range platforms {
		ids, err := vendorlib.List(0, func(n *uint32, ids *uintptr) error {
			return cl.getDeviceIDs.call(platform, clDeviceTypeAll, uintptr(*n), uintptr(unsafe.Pointer(ids)),
				uintptr(unsafe.Pointer(n)))
		})
		reason = cmp.Or(reason, err)
		for _, id := range ids {
			found = append(found, device{platform, id})
		}
	}
	if len(found) == 0 {
		reason = cmp.Or(reason, errors.New("their lists are empty"))
		return nil, fmt.Errorf("no OpenCL platform has a device: %w", reason)
	}
	return found, nil
}

func (d device) model() string {
	name, _ := infoText(&cl.getDeviceInfo, d.id, clDeviceName)
	return cmp.Or(strings.TrimSpace(name), "unnamed")
}

func (d device) isCPU() bool {
	sort, err := info[uint64](&cl.getDeviceInfo, d.id, clDeviceType)
	return err == nil && sort&clDeviceTypeCPU != 0
}

// checkVersion refuses a driver whose entry points for OpenCL 1.2 would be null.
func (d device) checkVersion() error {
	version, err := infoText(&cl.getDeviceInfo, d.id, clDeviceVersion)
	if strings.HasPrefix(version, "OpenCL 1.0 ") || strings.HasPrefix(version, "OpenCL 1.1 ") {
		return fmt.Errorf("%w: the device has %s, and 1.2 is needed", errors.ErrUnsupported, version)
	}
	return err
}

// checkHandle refuses what the device's platform has not made, such as a pointer to host memory.
func (d device) checkHandle(handle uintptr, typeName string) error {
	if dispatchTable(handle) != dispatchTable(d.id) {
		return fmt.Errorf("%#x is not a %s of the device's platform", handle, typeName)
	}
	return nil
}

// exact reports whether a floating-point configuration has what the kernels need to give the host's bits.
func (d device) exact(config uintptr) bool {
	const needed = clFPDenorm | clFPInfNaN | clFPRoundToNearest
	has, err := info[uint64](&cl.getDeviceInfo, d.id, config)
	return err == nil && has&needed == needed
}
