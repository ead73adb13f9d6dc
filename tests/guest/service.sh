#!/bin/bash
# Runs as root in the systemd guest. Leaves what it sees in files, for test_service.py to judge.
PS4='+ $SECONDS s: '
set -euxo pipefail
export LC_ALL=C.UTF-8

# Usage: run_as USER COMMAND...
run_as() {
	setpriv --reuid="$1" --regid="$1" --init-groups --reset-env "${@:2}"
}

wait_for() {
	for _ in {1..600}; do
		if "$@"; then return; fi
		sleep 0.5
	done
	return 1
}

has_session() {
	profctl session errors "$1" &>/dev/null
}

lacks_session() {
	! has_session "$1"
}

has_recorded_burn() {
	profctl session save 1 -o early.profd &>/dev/null &&
		profctl report early.profd --function burn &>/dev/null
}

# Usage: start_unit NAME USER ORDER
# Runs the subject as a service that keeps carrying out one order, and prints its pid.
start_unit() {
	head -n 20000 <(yes "$3"$'\nrest') >"/run/$1"
	systemd-run --quiet --unit "$1" --uid "$2" -p Type=exec -p PrivateTmp=yes \
		-p "StandardInput=file:/run/$1" -p StandardOutput=null subject
	systemctl show --value -p MainPID "$1"
}

# Usage: interrupt_with VERB
interrupt_with() {
	run_as alice profctl attach "$alices" --format json >"$1.json" 2>"$1.err" &
	wait_for grep -q '"Sample"' "$1.json"
	systemctl "$1" profd.service
	wait $! || echo "exit status $?" >>"$1.err"
}

trap 'journalctl --no-pager -u profd.service | tee journal
	journalctl --no-pager -u profd-agent.service | tee agent-journal' EXIT
cp subject /usr/local/bin
useradd alice
useradd --groups adm admin
dpkg -i profd_*.deb
useradd --groups profd trusted
cat /proc/sys/kernel/perf_event_paranoid >paranoid
systemctl is-active profd.service >before || true

alices=$(start_unit alices alice burn)
run_as alice profctl attach "$alices" -F 199 -d 3s --format json >alice.json
systemctl is-active profd.service >after
systemd-analyze security --no-pager profd.service >exposure
interrupt_with restart
interrupt_with stop

printf '[access]\nadmin_group = adm\n' >/etc/profd.conf
trusteds=$(start_unit trusteds trusted kernel)
run_as alice profctl attach "$trusteds" --format json 2>refusal || true
run_as trusted profctl attach "$trusteds" -F 199 -d 2s -e sched:sched_switch --off-cpu --syscalls \
	--irqs --format json >trusted.json
profctl system -F 199 -d 2s --format json >system.json
run_as admin profctl system --unit alices -F 199 -d 2s --format json >unit.json
profctl system --cgroup /system.slice/trusteds.service -F 199 -d 2s --format json >cgroup.json
systemctl stop trusteds

printf '[recorder]\nunits = alices\n' >/etc/profd.conf
systemctl restart profd.service
wait_for has_recorded_burn
systemctl restart alices
wait_for has_session 2
profctl session save 1 --last 60s -o recorder.profd
profctl export recorder.profd --format json >recorder.json
printf '[limits]\nsessions = many\n' >/etc/profd.conf
systemctl reload profd.service 2>bad-reload || true
has_session 2
: >/etc/profd.conf
systemctl reload profd.service
wait_for lacks_session 2

# The agent records two services and a container, while things go wrong around it.
has_history_of() {
	profctl report --history --from "@$since" --function burn "$@" &>/dev/null
}

has_history_of_all() {
	has_history_of --unit alices && has_history_of --unit trusteds &&
		has_history_of --container "$container"
}

systemctl is-enabled profd-agent.service >agent-before || true
printf '[access]\nadmin_group = adm\n' >/etc/profd.conf
container=$(printf 'c0ffee%058d' 7)
start_unit trusteds trusted burn
systemd-run --quiet --scope --unit "docker-$container" unshare --pid --mount-proc --fork \
	subject </run/alices >/dev/null &
since=$(date +%s)
systemctl enable --now profd-agent.service
wait_for has_history_of_all
date '+%F %T.%N' >before-restart
systemctl restart profd.service
date '+%F %T.%N' >after-restart
since=$(date +%s.%N)
wait_for has_history_of_all
run_as admin profctl report --history --to "$(<before-restart)" --function burn \
	--by unit,container --json >history-before.json
systemctl stop trusteds
systemctl kill --signal KILL "docker-$container.scope"
systemctl kill --signal KILL profd-agent.service
since=$(date +%s.%N)
wait_for has_history_of --unit alices
date --set '1 hour'
since=$(date +%s)
wait_for has_history_of --unit alices
systemctl stop profd-agent.service
run_as admin profctl report --history --from "$(<after-restart)" --function burn \
	--by unit,container --json >history-after.json
profctl report --history --by time >history.txt
run_as trusted profctl report --history 2>history-refusal || true
systemd-analyze security --no-pager profd-agent.service >agent-exposure

echo "$alices $trusteds" >pids
systemctl stop profd.socket
test ! -e /run/profd/profd.sock
