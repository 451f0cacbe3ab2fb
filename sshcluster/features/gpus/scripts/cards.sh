# shellcheck shell=bash
# `sshcluster_cards` prints a line for each NVIDIA card and each process that computes on one, with
# tabs between the fields. It is bash because it runs ahead of `ray start`, in the user's own shell.
#   card     UUID IS_TAKEN INDEX USED_MIB TOTAL_MIB LOAD DRIVER CAPABILITY MODEL
#   process  UUID IS_STRANGER PID USER PROGRAM
#   error    STATUS TEXT

# Sets $answer. A stuck driver can keep nvidia-smi from dying, so its end is not waited for.
sshcluster_query() {
    answer=
    IFS= read -r -d '' -t 10 answer < <(
        timeout -s KILL 15 nvidia-smi "$1" --format=csv,noheader,nounits 2>&1 </dev/null
        printf '\t%s\0' $?
    ) 2>/dev/null || answer=$'it hangs\t124'
    local status=${answer##*$'\t'}
    answer=${answer%$'\t'*}
    ((status)) || answer=${answer//, /$'\t'}
    return "$status"
}

sshcluster_cards() (
    type -P nvidia-smi >/dev/null || exit 0
    # Some of a desktop's programs are listed among those that compute.
    desktop='^(Xorg|Xwayland|gnome-.*|kwin.*|plasmashell|nautilus|snapd-desktop-integration'
    desktop+='|chrome|chromium.*|firefox.*|code|nxnode.*|rustdesk|sunshine)$'
    declare -A listed strangers
    ask() {
        sshcluster_query "$1"
        status=$?
        ((status == 6)) && exit 0 # there is no card
        ((status == 0 || status == ${2:-0})) && return "$status"
        printf 'error\t%s\t%s\n' "$status" "${answer%%$'\n'*}"
        exit 0
    }

    # Drivers before 510 do not know compute_cap, and say so with the status 2.
    fields=uuid,index,memory.used,memory.total,utilization.gpu,driver_version,display_active,name
    ask "--query-gpu=$fields,compute_cap" 2 || ask "--query-gpu=$fields"
    cards=$answer
    ask --query-compute-apps=gpu_uuid,pid,used_memory,process_name

    while IFS=$'\t' read -r uuid pid memory program; do
        [[ $uuid == GPU-* ]] || continue
        program=${program%% -*}
        program=${program##*/}
        # With /proc's hidepid, or from a container, another's process cannot be looked up.
        uid=$(command grep -s ^Uid: "/proc/$pid/status" | command cut -f 2)
        user=$([[ $uid ]] && { id -nu "$uid" 2>/dev/null || :; })
        is_stranger=0
        [[ $uid == "$UID" || $program =~ $desktop ]] || is_stranger=1 strangers[$uuid]=1
        # A process whose memory is not told may hold all of it.
        [[ $memory =~ ^[0-9]+$ ]] || memory=1000000
        listed[$uuid]=$((${listed[$uuid]:-0} + memory))
        printf 'process\t%s\t%s\t%s\t%s\t%s\n' "$uuid" $is_stranger "$pid" "$user" "$program"
    done <<<"$answer"

    while IFS=$'\t' read -r uuid index used total load driver display model capability; do
        [[ $uuid == GPU-* ]] || continue
        # Memory that nothing accounts for is a hidden process's, beyond what a desktop may hold.
        allowance=1024
        [[ $display != Enabled ]] || allowance=3072
        is_taken=${strangers[$uuid]:-0}
        [[ $used =~ ^[0-9]+$ ]] && ((used - ${listed[$uuid]:-0} > allowance)) && is_taken=1
        printf 'card\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$uuid" "$is_taken" "$index" "$used" \
            "$total" "$load" "$driver" "$capability" "$model"
    done <<<"$cards"
)
