# shellcheck shell=bash
# rsync's remote shell: rsync_bridge.sh FD HOST COMMAND...
# Hands the command, and then both streams, to sshcluster on that descriptor.
fd=$1
shift 2
printf '%s\n' "$*" >&"$fd"
exec 9<&0
cat <&9 >&"$fd" &
exec cat <&"$fd"
