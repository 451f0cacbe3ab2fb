# shellcheck shell=bash
# Who this host is, and what it takes the head's name ($1) to mean.
say() { printf '\0%s:%s\0' "$1" "$2"; }
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null

say system "$(uname -s)"
say now "$(date +%s)"
say hostname "$HOSTNAME"
say machine-id "$(cat /etc/machine-id)"
say network "$(cat /proc/sys/kernel/random/boot_id) $(readlink /proc/self/ns/net)"
say ssh "${SSH_CONNECTION-}"
if command -v ip >/dev/null; then
    while read -r _ interface _ address _; do
        say address "${address%/*} $interface"
    done < <(ip -o address show up)
else
    for address in $(hostname -I); do say address "$address "; done
fi
while read -r address _; do say head "$address"; done < <(timeout 2 getent ahosts "$1")
