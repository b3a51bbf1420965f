# shellcheck shell=bash
# The steps that start and drive a batch system. They run on the hosts of a test network, which share a /run that is not
# the machine's. Each system has NAME_prepare, NAME_server, NAME_node, NAME_submit, NAME_status and NAME_delete.
set -euo pipefail
umask 022
PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/run/testbatch
layer=$state/layer # what the hosts have in /etc and /usr, over the packages' files and the machine's
home=$state/home
slots=16
export SGE_ROOT=$state/sge SGE_CELL=default

# prepare makes the accounts. Both systems refuse root's jobs by default.
prepare() {
	test -d /run/testnet
	mkdir -p $layer/etc $layer/usr $state/bin $home
	{
		grep -E '^(root|sshd|nobody):' /etc/passwd
		echo "user:*:60001:60001::$home:/bin/sh"
		echo "oar:*:60002:60002::$state/oar:/usr/lib/oar/oarsh_shell"
	} >$layer/etc/passwd
	printf '%s\n' root:x:0: user:x:60001: oar:x:60002: >$layer/etc/group
	cp /run/testnet/hosts $layer/etc/hosts # Grid Engine refuses a host whose own name leads to loopback
	chown 60001:60001 $home
}

# overlay makes the packages in a directory look installed on this host.
overlay() {
	test -d /run/testnet
	cd "$1" # the options of a mount cannot hold every path
	mount -t overlay -o "ro,lowerdir=$layer/usr:usr:/usr" overlay /usr
	mount -t overlay -o "ro,lowerdir=$layer/etc:/etc" overlay /etc
	mount --bind /run/testnet/ssh /etc/ssh
	mount -t tmpfs tmpfs /tmp # Grid Engine's daemons begin their logs there
}

store() {
	cat >"$1"
	chmod 755 "$1"
}

show() {
	if [[ -e $1 ]]; then cat "$1"; fi
}

logs() {
	shopt -s nullglob
	tail -n 30 $state/log $state/oar/log* $SGE_ROOT/qmaster/messages* $SGE_ROOT/execd/*/messages
}

as() {
	setpriv --reuid "$1" --regid "$1" --clear-groups env "USER=$1" "LOGNAME=$1" "HOME=$home" "${@:2}"
}

daemon() {
	setsid "$@" </dev/null >>$state/log 2>&1 &
}

listens() {
	[[ $(ss -Hltn sport = "$1") ]]
}

until_true() {
	while ((SECONDS < 60)); do
		if "$@" &>/dev/null; then return; fi
		sleep 0.05
	done
	echo "gave up waiting for: $*" >&2
	"$@"
}

# amend prints a file of Grid Engine's settings, with other values for some. Each argument is a name and its value.
amend() {
	local setting script=
	for setting; do script+="s|^${setting%% *}[[:space:]].*|$setting|;"; done
	sed "$script"
}

gridengine_prepare() {
	install -d -o 60001 $home/.ssh
	install -m 600 -o 60001 /run/testnet/ssh/user_key $home/.ssh/key
	echo "IdentityFile $home/.ssh/key" >$home/.ssh/config
}

gridengine_server() {
	local common=$SGE_ROOT/default/common share=/usr/share/gridengine lib=/usr/lib/gridengine arch dir
	arch=$($share/util/arch)
	mkdir -p $common $SGE_ROOT/qmaster/job_scripts $SGE_ROOT/execd
	for dir in bin lib utilbin; do mkdir $SGE_ROOT/$dir && ln -s $lib "$SGE_ROOT/$dir/$arch"; done
	echo a >$common/act_qmaster
	amend <$share/default-bootstrap >$common/bootstrap 'admin_user none' 'spooling_method classic' 'spooling_lib libspoolc' \
		"spooling_params $common;$SGE_ROOT/qmaster" "qmaster_spool_dir $SGE_ROOT/qmaster"
	amend <$share/default-configuration >$state/global "execd_spool_dir $SGE_ROOT/execd" 'mailer /bin/true' 'login_shells none' \
		'load_report_time 00:00:01' 'reporting_params accounting=true reporting=false flush_time=00:00:01 accounting_flush_time=00:00:00'
	LD_LIBRARY_PATH=$lib $lib/spoolinit classic libspoolc "$common;$SGE_ROOT/qmaster" init
	$lib/spooldefaults configuration $state/global
	$lib/spooldefaults complexes $share/util/resources/centry
	$lib/spooldefaults usersets $share/util/resources/usersets
	$lib/spooldefaults managers root
	SGE_ND=1 daemon sge_qmaster
	until_true listens 6444
	until_true qconf -sh
	qconf -ah b
	qconf -as a
	qconf -ssconf | amend >$state/scheduler 'schedule_interval 0:0:1' 'flush_submit_sec 1' 'queue_sort_method seqno'
	qconf -Msconf $state/scheduler
	amend <$share/util/resources/pe/make >$state/pe 'pe_name spread' 'control_slaves FALSE'
	qconf -Ap $state/pe
	qconf -sq | amend >$state/queue 'qname all.q' 'hostlist a b' 'pe_list spread' "slots $slots" 'load_thresholds NONE' 'shell /bin/sh' \
		'seq_no 1,[b=2]' # by default the load would decide which host comes first
	qconf -Aq $state/queue
}

gridengine_node() {
	SGE_ND=1 daemon sge_execd
	until_true queue_is_up
}

queue_is_up() {
	qstat -f -q "all.q@$HOSTNAME" | awk '/^all.q/ && NF == 5 { up = 1 } END { exit !up }' # a sixth column tells what is wrong
}

gridengine_submit() {
	as user qsub -terse -j y -o "$1.out" "${@:2}" "$1"
}

gridengine_status() {
	{ qacct -j "$1" 2>/dev/null || true; } | awk '$1 == "exit_status" && $2 != 99 { print $2 }' # 99 has it run again
}

gridengine_delete() {
	as user qdel "$1"
}

# oar_prepare does what the packages' scripts would. It leaves out cpusets and the script that manages them, which
# would change the machine's cgroups.
oar_prepare() {
	local program ssh=$state/oar/.ssh
	for program in bin/oar{sh,sub,stat,del} sbin/{Almighty,oarnodesetting} lib/oar/oardodo/oardodo; do
		install -D -m 6755 -g 60002 "$1/usr/$program" "$layer/usr/$program"
	done
	mkdir -p $layer/etc/oar $ssh $state/postgres
	cp "$1/usr/share/oar/oar-server/scheduler_quotas.conf" $layer/etc/oar
	echo '1 while <STDIN>;' >$layer/etc/oar/manager.pl
	grep -v ^CPUSET_PATH "$1/usr/share/oar/oar-common/oar.conf" >$layer/etc/oar/oar.conf
	cat >>$layer/etc/oar/oar.conf <<-END
		DB_HOSTNAME="$state/postgres"
		DB_BASE_NAME="postgres"
		DB_BASE_PASSWD="unused"
		DB_BASE_LOGIN_RO="oar"
		DB_BASE_PASSWD_RO="unused"
		SERVER_HOSTNAME="a"
		LOG_FILE="$state/oar/log"
		OAR_RUNTIME_DIRECTORY="/tmp/oar"
		OARSH_OPENSSH_DEFAULT_OPTIONS="-e none"
		JOB_RESOURCE_MANAGER_FILE="/etc/oar/manager.pl"
		FINAUD_FREQUENCY="0"
		SCHEDULER_MIN_TIME_BETWEEN_2_CALLS="0"
	END
	ssh-keygen -q -t ed25519 -N '' -f $ssh/key
	echo "environment=\"OAR_KEY=1\" $(<$ssh/key.pub)" >$ssh/authorized_keys
	echo "IdentityFile $ssh/key" >$ssh/config
	chown -R 60002:60002 $state/oar $state/postgres
	cat >$layer/etc/oar/sshd_config <<-END
		Port 6667
		HostKey /run/testnet/ssh/host_key
		PidFile none
		AllowUsers oar
		AuthenticationMethods publickey
		AcceptEnv OAR_CPUSET OAR_JOB_USER
		PermitUserEnvironment yes
		MaxStartups 100
		SetEnv GORACE=atexit_sleep_ms=0
	END
}

sql() {
	local psql=(/usr/lib/postgresql/*/bin/psql)
	"${psql[-1]}" -X -q -A -t -v ON_ERROR_STOP=1 -h $state/postgres -U oar -d postgres "$@"
}

oar_server() {
	local bin=(/usr/lib/postgresql/*/bin) data=$state/postgres/data scripts=/usr/lib/oar/database
	# A killed PostgreSQL leaves a System V segment, which then goes with this namespace.
	local run=(unshare --ipc setpriv --reuid oar --regid oar --clear-groups)
	"${run[@]}" "${bin[-1]}/initdb" --no-sync --no-locale -A trust -D $data
	daemon "${run[@]}" "${bin[-1]}/postgres" -D $data -k $state/postgres -h '' -F -c jit=off -c autovacuum=off
	until_true sql -c ''
	sql -f $scripts/pg_structure.sql -f $scripts/default_data.sql -f $scripts/pg_default_admission_rules.sql
	sql -c "INSERT INTO resources (network_address, state, state_num) SELECT host, 'Alive', 1
		FROM unnest(ARRAY['a', 'b']) host, generate_series(1, $slots) ORDER BY host"
	daemon Almighty
	until_true pgrep -f '^Almighty: bipbip' # the last of its lasting processes, which starts after it listens
}

oar_node() {
	daemon /usr/sbin/sshd -D -e -f /etc/oar/sshd_config
	until_true listens 6667
}

oar_submit() {
	cd $home
	as user oarsub -O "$1.out" -E "$1.out" "${@:2}" "$1" | sed -n 's/^OAR_JOB_ID=//p'
}

# It asks the database, since oarstat takes too long to poll. The code is that of wait(2), and a deleted job has none.
oar_status() {
	sql -c "SELECT coalesce(exit_code / 256, -1) FROM jobs WHERE job_id = $1 AND state IN ('Terminated', 'Error')"
}

oar_delete() {
	as user oardel "$1"
}
