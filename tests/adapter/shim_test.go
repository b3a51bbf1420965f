package adapter

import "github.com/gogex/gogex/internal/testing/testguest"

// twoNodes makes folders like those of sysfs for two adapters, each of which is near one of the guest's CPUs.
const twoNodes = `for cpu in 0 1; do
	mkdir -p /run/node$cpu/device
	echo $cpu >/run/node$cpu/device/local_cpulist
	ln -s /sys/class/infiniband/rxe0/ports /run/node$cpu/ports
done`

// behindTheShim returns jobs on hosts such as soft-RoCE cannot be. The shim is internal/testing/doubles/testdata/verbs.cc.
func behindTheShim(shim testguest.Options) []job {
	on := func(host, adapters string) string {
		return "host=" + host + "; export SHIM_ADAPTERS='" + adapters + "'"
	}
	const (
		rails = "slow:rail=3:speed=1 a:rail=1 b:rail=2"
		late  = "; export SHIM_LATE_WRITES=1"
		bound = "; taskset -p -c 1 $$ >/dev/null"
	)
	jobs := []job{{
		name: "rails apart", scenario: "third", hosts: []string{on("x", rails) + late, on("x", rails) + late, on("y", rails) + late, on("y", rails) + late},
		want: []string{
			`rank 0 reaches ranks 2-3 by ibv on a port`, `rank 2 reaches ranks 0-1 by ibv on a port`,
			`rank 1 reaches rank 2 by ibv on a port`, `rank 1 reaches rank 3 by ibv on b port`, `rank 3 reaches rank 1 by ibv on b port`,
		},
	}, {
		name: "nearest, in a shared partition, through a flap", scenario: "flap", hosts: []string{
			on("x", "fast:rail=1:speed=64:keys=8002 far:sysfs=/run/node0:keys=8002 near:sysfs=/run/node1:keys=7fff,8001,8002") + bound,
			on("y", "slow:speed=1:keys=8002 one:keys=ffff,8002"),
		},
		want: []string{`rank 0 reaches rank 1 by ibv on near port .*partition 0x8002`, `rank 1 reaches rank 0 by ibv on one port .*partition 0x8002`},
	}, {
		name: "chosen partition", scenario: "small", hosts: []string{
			on("x", "a:keys=ffff,8002") + " GEX_IBV_PKEY=2", on("y", "a:keys=8002,ffff") + " GEX_IBV_PKEY=0x8002",
		},
		want: []string{`rank 0 reaches rank 1 by ibv on a port .*partition 0x8002`},
	}, {
		name: "missing partition", scenario: "small", hosts: []string{on("x", "a"), on("y", "a:keys=ffff,8002") + " GEX_IBV_PKEY=0x8003"},
		fails: true, want: []string{`GEX_IBV_PKEY is 0x8003, and a port 1 has \[0xffff 0x8002\]`},
	}, {
		name: "limited member", scenario: "small", hosts: []string{on("x", "a"), on("y", "a:keys=7fff")},
		want: []string{`rank 0 reaches rank 1 by udp`}, warning: `rank 1 cannot .*\[0x7fff\], and is a full member of none.*subnet manager`,
	}}
	for i := range jobs {
		jobs[i].as, jobs[i].conduit = shim, "auto"
	}
	return jobs
}
