# shellcheck shell=bash
# close_session.sh CLUSTER OWNER MARK [SESSION]...
# Closes Ray's session folders, which hold each job's code and output, to the host's other users.
# Older Rays open a session and some folders in it again whenever a worker starts. Those get a default
# ACL, so that whatever is made in them is private. MARK is a file that says that this has worked, and
# OWNER one that names the cluster.
cluster=$1 owner=$2 mark=$3
shift 3
if (($# == 0)); then
    while read -r file; do
        grep -qzsxF "SSHCLUSTER_CLUSTER=$cluster" "${file%/*}/environ" || continue
        session=$(grep -zm 1 '^--session_dir=' "${file%/*}/cmdline" | tr -d '\0')
        [[ -z $session ]] || set -- "$@" "${session#*=}"
    done < <(grep -lsx raylet /proc/[0-9]*/comm)
fi

# Few hosts have setfacl. This is the kernel's form of u::rwx,g::-,o::-.
set_acl='
import os, struct, sys
for folder in filter(os.path.isdir, sys.argv[1:]):
    acl = struct.pack("<I" + "HHi" * 3, 2, 1, 7, -1, 4, 0, -1, 32, 0, -1)
    os.setxattr(folder, "system.posix_acl_default", acl)'

# The Python of one of our own daemons in that session, since the host may have no other.
python_in() {
    local file program
    while read -r file; do
        program=$(readlink "${file%/*}/exe")
        [[ -O $file && ${program##*/} == python* ]] && echo "$program" && return
    done < <(grep -lsF -- "$1" /proc/[0-9]*/cmdline)
    echo python3
}

for session; do
    printf %s "$cluster" >"$session/$owner"
    # Made ahead of the ACL, so that what tasks write in their working folders has its usual mode.
    mkdir -p "$session"/{artifacts,runtime_resources/{working_dir,py_modules}_files} || exit
    reopened=("$session"/{.,logs,logs/old,sockets,runtime_resources})
    "$(python_in "$session")" -I -S -c "$set_acl" "${reopened[@]}" && : >"$session/$mark" || status=1
    # A log may be rotated away meanwhile.
    find "${reopened[@]}" -maxdepth 1 ! -type l -perm /077 -exec chmod go= {} + 2>/dev/null
    chmod 700 "$session" || exit
done
exit "${status:-0}"
