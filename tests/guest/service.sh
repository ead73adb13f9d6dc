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

trap 'journalctl --no-pager -u profd.service | tee journal' EXIT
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
wait_for has_session 1
sleep 2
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

echo "$alices $trusteds" >pids
systemctl stop profd.socket
test ! -e /run/profd/profd.sock
