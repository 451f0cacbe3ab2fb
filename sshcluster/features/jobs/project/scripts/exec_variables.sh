# shellcheck shell=bash
# exec_variables.sh SITE NAME TEXT [NAME TEXT]...
# Makes a private module of these files, which ray.init hands to its tasks. It ends with this process.
# SITE is the text of job_site.py. It is left in $site, for the caller to put on PYTHONPATH.
module=$(mktemp -d /tmp/sshcluster-XXXXXXXX)/sitecustomize && mkdir "$module" && parent=$BASHPID || exit
# shellcheck disable=SC2016
setsid bash -c 'tail --pid="$0" -f /dev/null; rm -rf "$1"' "$parent" "${module%/*}" &>/dev/null </dev/null &
site=${module%/*}/site
mkdir "$site" && printf %s "$1" >"$site/sitecustomize.py" && shift || exit
export SSHCLUSTER_HAS_VARIABLES=1
while (($#)); do
    printf %s "$2" >"$module/$1" && shift 2 || exit
done
export RAY_JOB_CONFIG_JSON_ENV_VAR="{\"runtime_env\": {\"py_modules\": [\"$module\"]}, \"metadata\": {}}"
export RAY_OVERRIDE_JOB_RUNTIME_ENV=${RAY_OVERRIDE_JOB_RUNTIME_ENV:-1}
