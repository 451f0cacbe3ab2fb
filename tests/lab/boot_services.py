"""What starts a user's programs when a test host boots: real cron, or a real user manager."""

from tests.lab.hosts import UIDS, poll

_MANAGER = """
mkdir -p /run/systemd/system /run/user/{uid} /run/cgroup && chown {uid} /run/user/{uid} &&
mount -t tmpfs none /var/lib/systemd && mkdir /var/lib/systemd/linger &&
touch /var/lib/systemd/linger/lab && mount -t cgroup2 none /sys/fs/cgroup &&
mkdir -p /sys/fs/cgroup/manager && chown -R {uid} /sys/fs/cgroup/manager || exit
(echo $BASHPID > /sys/fs/cgroup/manager/cgroup.procs && cd /home/lab &&
 HOME=/home/lab USER=lab XDG_RUNTIME_DIR=/run/user/{uid} exec setsid \
 setpriv --reuid {uid} --regid {uid} --init-groups /lib/systemd/systemd --user) &>/run/manager.log &
"""


def with_cron(host):
    (spool := host.folder / "crontabs").mkdir()
    host.at_boot(
        "getent group crontab || echo crontab:x:$(stat -c %g /usr/bin/crontab): >> /etc/group"
    )
    host.sh(f"chgrp crontab {spool} && chmod 1730 {spool}", "root")
    host.attach(spool, "/var/spool/cron/crontabs")
    # Debian's own rules set a login id, which a test host may not do.
    host.at_boot(
        "printf '%s required pam_permit.so\\n' auth account session > /etc/pam.d/cron && cron"
    )


def with_systemd(host):
    host.at_boot(_MANAGER.format(uid=UIDS["lab"]))
    ask = f"XDG_RUNTIME_DIR=/run/user/{UIDS['lab']} systemctl --user show-environment"
    poll(lambda: "HOME=" in host.sh(ask, check=False), "the user's manager", 20)
