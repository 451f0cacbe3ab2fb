# shellcheck shell=bash
# What Ray is started with, unless the user's own environment says otherwise. Ray's own resolver can
# hang for minutes on a name that is only in /etc/hosts. Open files go up to the hard limit, but not to
# the billion that some containers allow, which makes programs that close them all crawl.

grep -qs '"usage_stats": *true' ~/.ray/config.json ||
    export RAY_USAGE_STATS_ENABLED=${RAY_USAGE_STATS_ENABLED:-0}
export RAY_ROTATION_MAX_BYTES=${RAY_ROTATION_MAX_BYTES:-50000000}
export RAY_ROTATION_BACKUP_COUNT=${RAY_ROTATION_BACKUP_COUNT:-3}
# Ray would fail a job that has waited 15 minutes for a busy GPU.
export RAY_JOB_START_TIMEOUT_SECONDS=${RAY_JOB_START_TIMEOUT_SECONDS:-inf}
export GRPC_DNS_RESOLVER=${GRPC_DNS_RESOLVER:-native}
(($(ulimit -Sn) >= 1048576)) || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn hard

# Gloo would take the address of the host's name, which Debian makes 127.0.1.1, and NCCL may take
# docker0.
sshcluster_collectives() {
    local interface=${SSHCLUSTER_INTERFACE-} address=${SSHCLUSTER_ADDRESS-} PATH=$PATH:/usr/sbin:/sbin
    # A queued job starts Ray by itself, with no pre-flight to find these.
    if [[ -z $address && $(ip -o route get "${RAY_HEAD_IP//[][]/}" 2>&1) =~ \ dev\ ([^ ]+).*\ src\ ([^ ]+) ]]; then
        address=${BASH_REMATCH[2]}
        read -r _ interface _ < <(ip -o address show to "$address")
    fi
    [[ -z $address ]] || export VLLM_HOST_IP=${VLLM_HOST_IP:-$address}
    [[ $interface ]] || return 0
    export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$interface} TP_SOCKET_IFNAME=${TP_SOCKET_IFNAME:-$interface}
    # A variable would overrule the site's file. The = asks for these names, not all that begin so.
    interface=${SSHCLUSTER_NCCL_INTERFACES-$interface}
    [[ $interface ]] || return 0
    grep -qs '^ *NCCL_SOCKET_IFNAME' /etc/nccl.conf ~/.nccl.conf "${NCCL_CONF_FILE-}" ||
        export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-=$interface}
}
sshcluster_collectives
