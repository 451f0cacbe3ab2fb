# shellcheck shell=bash
# This user's processes, every listening port, and Ray's note of the last cluster started here.
# A few greps over all of /proc are many times faster than a loop in bash.
exec 2>/dev/null
export LC_ALL=C
mine=()
for process in /proc/[0-9]*; do [[ -O $process ]] && mine+=("$process"); done

printf '\0self:%s\0now:%s\0uid:%s\0' $$ "$(date +%s)" "$UID"
grep -azH '' "${mine[@]/%//stat}" "${mine[@]/%//schedstat}" /proc/uptime "${mine[@]/%//cmdline}"
# The variables that are left out hold whole scripts.
grep -azHE '^(SSHCLUSTER_[A-Z_]+|RAY_(RAYLET_PID|USE_TLS|TLS_[A-Z_]+)|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER))=' \
    "${mine[@]/%//environ}" |
    grep -azvE '^[^:]*:SSHCLUSTER_(PROBE|COMMAND)='
find "${mine[@]/%//fd}" -mindepth 1 \( -name 1 -o -name 2 -o -lname 'socket:*' \) -printf '%p:%l\0'
printf 'listening:%s\0' "$(grep -h ' 0A ' /proc/net/tcp /proc/net/tcp6)"
temp=${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray
printf 'last-address:%s\0' "$(cat "$temp/ray_current_cluster")"
printf 'last-session:%s\0' "$(readlink -f "$temp/session_latest")"
notes=("$STATE_FOLDER"/*-* "$OUTSIDE_HOME"/*-*)
printf 'notes:%s\0' "${notes[*]##*/}"
printf 'end:\0'
