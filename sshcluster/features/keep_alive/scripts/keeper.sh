# shellcheck shell=bash
# keeper.sh service | install NAME RETIRED_STATUS START_NOW | pause NAME SECONDS | remove NAME...
# Has the host start a keeper at boot, or removes one without a trace.
export LC_ALL=C XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-/run/user/$UID}
top=$STATE_FOLDER units=$UNITS_FOLDER

# Prints the crontab. It fails for one that cannot be read, which must not pass for an empty one.
read_crontab() {
    crontab -l 2>/dev/null || [[ $(crontab -l 2>&1) == *'no crontab'* ]]
}

has_cron() {
    read_crontab >/dev/null && { [[ -s /run/crond.pid ]] || grep -qsxE 'crond?' /proc/[0-9]*/comm; }
}

service() {
    if [[ -e /var/lib/systemd/linger/$(id -un) ]] && systemctl --user show-environment &>/dev/null; then
        echo systemd
    elif has_cron; then
        echo cron
    fi
}

# set_crontab NAME LINES  Every line that is not NAME's stays as it is.
set_crontab() {
    local others
    flock -w 10 9 # another cluster's `up` may be at it too
    others=$(read_crontab && echo .) || return
    [[ $2 || $others == *"# sshcluster $1"* ]] || return 0
    others=$(printf %s "${others%.}" | grep -avF "# sshcluster $1"; echo .)
    if [[ $others$2 == . ]]; then crontab -r; else printf %s "${others%.}$2" | crontab -; fi
} 9</

end_process() {
    local pid ticks=100
    pid=$(cat "$top/$1/pid" 2>/dev/null)
    while ((pid != ${SSHCLUSTER_KEEPER:-0} && ticks--)) && grep -qzsxF "$1" "/proc/$pid/cmdline"; do
        kill -KILL "$pid" && sleep 0.02
    done 2>/dev/null
    true
}

remove_unit() {
    [[ -e $units/sshcluster-$1.service ]] || return 0
    rm -f "$units"/{,default.target.wants/}"sshcluster-$1.service"
    rmdir "$units/default.target.wants" "$units" "${units%/*}"
    [[ ${SSHCLUSTER_KEEPER-} ]] || systemctl --user stop "sshcluster-$1"
    systemctl --user daemon-reload
    true
} 2>/dev/null

install() {
    local start=$top/$1/start line
    [[ -e $top/$1/since ]] || date +%s.%N >"$top/$1/since" || return
    rm -f "$top/$1"/{state,away}
    end_process "$1"
    # The second line is for a home that is mounted late, and for a keeper that was killed.
    printf -v line '/bin/bash %q cron # sshcluster %s\n' "$start" "$1"
    line="@reboot ${line//%/\\%}* * * * * ${line//%/\\%}"
    if [[ $(service) == systemd ]]; then
        mkdir -p "$units" && printf '%s\n' '[Unit]' "Description=Keeps a Ray node running" \
            "ConditionHost=$HOSTNAME" StartLimitIntervalSec=0 \
            '[Service]' "ExecStart=/bin/bash \"%h/${start#"$HOME"/}\"" Restart=always RestartSec=2 \
            "RestartPreventExitStatus=$2" "SuccessExitStatus=$2" KillMode=process \
            '[Install]' WantedBy=default.target >"$units/sshcluster-$1.service" &&
            systemctl --user enable "sshcluster-$1" && systemctl --user restart "sshcluster-$1" || return
        ! has_cron || set_crontab "$1" "$line"
    else
        remove_unit "$1"
        set_crontab "$1" "$line" || return
        eval "$3"
    fi
    for _ in {1..600}; do
        [[ -e $top/$1/state ]] && return
        sleep 0.05
    done
    tail -n 5 "$top/$1/log"
    false
}

# A keeper that knows of the file `away` has made it.
pause() {
    cd "$top/$1" && [[ -e away && -e start ]] && echo $(($(date +%s) + $2)) >away~ && sync away~ &&
        mv away~ away
}

remove() {
    rm -f "$top/$1/start" # so that nothing starts it anew
    remove_unit "$1"
    end_process "$1"
    ! type crontab &>/dev/null || ! read_crontab >/dev/null || set_crontab "$1" '' || return
    # In a read-only home the folder stays, and does no harm unless a unit stays too.
    rm -rf "${top:?}/$1" || [[ ! -e $units/sshcluster-$1.service ]]
}

case $1 in
service) printf '\0is:%s\0' "$(service)" ;;
install) install "${@:2}" ;;
pause) pause "${@:2}" ;;
remove) for name in "${@:2}"; do remove "$name" || exit; done ;;
esac
