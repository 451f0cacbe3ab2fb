# shellcheck shell=bash
# kill.sh SIGNAL TICKS PID:STARTED...
# Signals each process that is still the one we saw, then waits up to TICKS / 20 s for them to go.
signal=$1 ticks=$2
shift 2

is_running() {
    local stat fields
    IFS= read -r -d '' stat <"/proc/${1%:*}/stat"
    # shellcheck disable=SC2206 # a here-string would need room in /tmp
    fields=(${stat##*) })
    # A zombie is gone once its last thread is.
    [[ ${fields[19]} == "${1#*:}" && (${fields[0]} != Z || ${fields[17]} -gt 1) ]]
} 2>/dev/null

pids=()
for process; do is_running "$process" && pids+=("${process%:*}"); done
((${#pids[@]})) || exit 0
kill -s "$signal" "${pids[@]}" 2>/dev/null
kill -s CONT "${pids[@]}" 2>/dev/null
for process; do
    while is_running "$process" && ((ticks-- > 0)); do sleep 0.05; done
done
