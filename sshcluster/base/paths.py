"""Every place that we use on a node. docs/architecture.md says what is stored in each.

Later releases have to find what is there, so a path can be added but not changed.
"""

STATE = "~/.local/state/sshcluster"
ENVIRONMENTS = "~/.local/share/sshcluster/environments"
DATA = "~/.local/share/sshcluster/data"
HUB_LINKS = f"{STATE}/hub"
JOBS = "~/sshcluster-jobs"
STORAGE_CLIENT = f"{STATE}/storage-client"
USER_UNITS = "~/.config/systemd/user"
RAY_TOKEN = "~/.ray/auth_token"
RAY_TEMP = "/tmp/ray"

# These are shell words, since they depend on who logs in. A scheduler's job has a folder of its
# own, SSHCLUSTER_TEMP, so that its notes and its lock end with it.
NOTES = f'"${{SSHCLUSTER_TEMP:-$HOME/{STATE[2:]}}}"'
LOCKS = '"${SSHCLUSTER_TEMP:-/tmp/sshcluster-$UID}"'
START_LOCK = '"/tmp/sshcluster-$UID.start"'
OUTSIDE_HOME = '"/var/tmp/sshcluster-$UID"'  # a container's mounts, and notes that a home refuses

# What our shell scripts call them.
AS_SHELL = (
    f"STATE_FOLDER={STATE} JOBS_FOLDER={JOBS} UNITS_FOLDER={USER_UNITS} "
    f"LOCKS_FOLDER={LOCKS} OUTSIDE_HOME={OUTSIDE_HOME}\n"
)


def other_token(name: str) -> str:
    """Where a token goes if Ray's own file holds a different one."""
    return f"~/.ray/sshcluster-{name}.token"


def in_home(path: str) -> str:
    """One of the paths above, relative to the home folder."""
    return path.removeprefix("~/")
