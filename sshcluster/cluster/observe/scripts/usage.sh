# shellcheck shell=bash
# usage.sh SESSION PID...
# Memory, disk, and the open files of these processes.
say() { printf '\0%s:%s\0' "$1" "$2"; }
exec 2>/dev/null
say memory "$(grep -E '^Mem(Total|Available)' /proc/meminfo)"
say free "$(df -B1 --output=avail "$1" | tail -n 1)"
say logs "$(du -sB1 "$1/logs/" | cut -f 1)"
shift
for pid; do
    open=("/proc/$pid/fd/"*)
    read -r _ _ _ limit _ < <(grep '^Max open files' "/proc/$pid/limits") &&
        say files "$(<"/proc/$pid/comm") ${#open[@]} $limit"
done
