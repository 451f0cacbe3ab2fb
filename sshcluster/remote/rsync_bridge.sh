# shellcheck shell=bash
# rsync's remote shell: rsync_bridge.sh FD HOST COMMAND...
# Hands the command, and then both streams, to sshcluster on that descriptor.
exec 3<&"$1" # first, since FD may be any number
exec 4<&0
shift 2
printf '%s\n' "$*" >&3
cat <&4 >&3 &
exec cat <&3
