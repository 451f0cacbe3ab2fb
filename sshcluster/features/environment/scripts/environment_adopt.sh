# shellcheck shell=bash
# environment_adopt.sh FOLDER NAME OWNER HOST
# Sees that the environment imports Ray on this host, and notes it as the owner's last.
cd -- "$1" || exit
rm -f .first-*
mark=$2/.sshcluster/users/$3.$4
if [[ ! -e $mark ]]; then
    # shellcheck disable=SC1090
    (source "$1/$2/.sshcluster/activate" && python -I -c 'import ray.scripts.scripts, ray.job_submission') && : >"$mark" || exit
fi
ln -s "$2" ".draft-$3.$4.$$" && mv -T ".draft-$3.$4.$$" "last-$3"
