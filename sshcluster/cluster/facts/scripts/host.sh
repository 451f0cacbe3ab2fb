# shellcheck shell=bash
# Who this host is, and what it takes the head's name ($1) to mean.
say() { printf '\0%s:%s\0' "$1" "$2"; }
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null

say system "$(uname -s)"
say cpu "$(uname -m)"
say flags "$(grep -m 1 ^flags /proc/cpuinfo)"
say libc "$(getconf GNU_LIBC_VERSION)"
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
if [[ ${XDG_SESSION_ID-} ]]; then # logind looks after this login
    user=$(id -un)
    say logind-user "$user"
    [[ -e /var/lib/systemd/linger/$user ]] && say linger yes
    for file in /{usr/lib,usr/local/lib,run,etc}/systemd/logind.conf{,.d/*.conf}; do
        [[ -f $file ]] && say logind "${file#*/systemd/}"$'\n'"$(<"$file")"
    done
fi
while read -r address _; do say head "$address"; done < <(timeout 2 getent ahosts "$1")
