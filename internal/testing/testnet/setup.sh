# shellcheck shell=bash
# The steps that make a test network. They run within its outer namespaces, called by the lines that plan appends.
set -euo pipefail
state=/run/testnet

make_bridge() {
	[[ $(ip -o link show up) == "" && $(</proc/1/comm) == bash ]] || {
		echo "not within fresh namespaces" >&2
		return 1
	}
	mount -t tmpfs -o mode=755 tmpfs /run
	mount -t tmpfs -o mode=755 tmpfs /var/log # sshd records logins there
	mkdir -p /run/sshd $state/ssh
	echo '127.0.0.1 localhost' >$state/hosts
	add_bridge br0
}

add_bridge() {
	ip link add "$1" up type bridge mcast_snooping 0
}

make_keys() {
	local ssh=$state/ssh home
	ssh-keygen -q -t ed25519 -N '' -f $ssh/host_key
	ssh-keygen -q -t ed25519 -N '' -f $ssh/user_key
	cat >$ssh/ssh_config <<-END
		IdentityFile $ssh/user_key
		IdentityAgent none
		UserKnownHostsFile /dev/null
		StrictHostKeyChecking yes
		KexAlgorithms curve25519-sha256
	END
	cat >$ssh/sshd_config <<-END
		HostKey $ssh/host_key
		AuthorizedKeysFile $ssh/user_key.pub
		AuthenticationMethods publickey
		StrictModes no
		MaxStartups 100
		SetEnv HOME=$state/home GORACE=atexit_sleep_ms=0
	END
	mkdir $state/home
	mount --bind $ssh /etc/ssh
	home=$(getent passwd root | cut -d: -f6)
	if [[ -d $home/.ssh ]]; then mount -t tmpfs tmpfs "$home/.ssh"; fi
}

make_host() {
	local host=$1 address=$2
	ip netns add "$host"
	ip -n "$host" link set lo up
	echo "$address $host" >>$state/hosts
	echo "$host,$address $(<$state/ssh/host_key.pub)" >>$state/ssh/ssh_known_hosts
}

add_dead_end() {
	local host=$1 number=$2
	ip link add "end-$host" up mtu 9000 type veth peer name dead0 mtu 9000 netns "$host"
	ip -n "$host" -batch - <<-END
		address add 172.17.0.1/16 dev dead0
		address add 172.17.0.$number/16 dev dead0
		link set dead0 up
	END
}

# add_second_link joins a host's eth1 to a bridge of such links.
add_second_link() {
	local host=$1 address=$2
	ip link add "second-$host" up master second type veth peer name eth1 netns "$host"
	ip -n "$host" -batch - <<-END
		address add $address/24 dev eth1
		link set eth1 up
	END
}

connect() {
	local host=$1 address=$2 mtu=$3 segment=$4 subnet=/24 limit=
	if [[ $address == *:* ]]; then subnet='/64 nodad'; fi
	if $segment; then limit='gso_max_segs 1'; fi
	ip link add "port-$host" up mtu "$mtu" master br0 type veth peer name eth0 mtu "$mtu" netns "$host"
	ip -n "$host" -batch - <<-END
		address add $address$subnet dev eth0
		link set eth0 up $limit
	END
}

# delay moves a host to a bridge of its own, joined to the first through two switches and a wirefilter.
delay() {
	local host=$1 milliseconds=$2 reorder=$3 side flags=()
	if $reorder; then flags=(--nofifo); fi
	add_bridge br1
	ip link set "port-$host" master br1
	for side in 0 1; do
		vde_switch --daemon --rcfile /dev/null --hub --sock $state/switch$side --tap tap$side >>$state/log 2>&1
		await $state/switch$side/ctl
		until_true ip link show tap$side # the switch makes it only after its socket
		ip link set tap$side up txqueuelen 10000 master br$side
	done
	HOME=$state/home wirefilter --daemon --pidfile $state/wire.pid --delay "$milliseconds" "${flags[@]}" \
		--vde-plug $state/switch0:$state/switch1 >>$state/log 2>&1
	await $state/wire.pid
}

# boot starts a host's sshd. The arguments after its name are the directories to hide.
boot() {
	local host=$1
	sed "s/.* $host\$/127.0.1.1 $host/" $state/hosts >"$state/hosts-$host"
	# shellcheck disable=SC2016 # the inner shell expands them
	ip netns exec "$host" setsid unshare --uts bash -ec '
		state=$1 host=$2
		echo "$host" >/proc/sys/kernel/hostname
		mount --bind "$state/hosts-$host" /etc/hosts
		for dir in /dev/shm "${@:3}"; do mount -t tmpfs tmpfs "$dir"; done
		exec "$(command -v sshd)" -D -e -o "PidFile=$state/$host.pid"
	' - $state "$@" </dev/null >>$state/log 2>&1 &
}

await() {
	until_true test -s "$1" -o -S "$1"
}

until_true() {
	local _
	for _ in {1..2000}; do
		if "$@" &>/dev/null; then return; fi
		sleep 0.01
	done
	echo "gave up waiting for: $*" >&2
	cat $state/log >&2
	return 1
}
