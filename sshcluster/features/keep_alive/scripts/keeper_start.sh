# shellcheck shell=bash
# keeper_start.sh NAME PYTHON
# Becomes the keeper, unless it is running. $caller is `cron` when cron runs this, once a minute.
cd "$STATE_FOLDER/$1" && exec >>log 2>&1 || exit
! grep -qzsxF "$1" "/proc/$(cat pid 2>/dev/null)/cmdline" || exit 0
# systemd does not know a unit in a home that was mounted after it had started.
if [[ ${caller-} == cron && -e $UNITS_FOLDER/sshcluster-$1.service ]]; then
    export XDG_RUNTIME_DIR=/run/user/$UID
    systemctl --user daemon-reload && systemctl --user start "sshcluster-$1" && exit
fi
exec "$2" -IS -c 'import os, sys; sys.path.insert(0, os.path.realpath("code"))
from sshcluster.keeper.main import main; main()' "$1"
