# shellcheck shell=bash
# exec_variables.sh NAME TEXT [NAME TEXT]...
# Makes a private module of these files, which ray.init hands to its tasks. It ends with this process.
module=$(mktemp -d /tmp/sshcluster-XXXXXXXX)/sitecustomize && mkdir "$module" && parent=$BASHPID || exit
# shellcheck disable=SC2016
setsid bash -c 'tail --pid="$0" -f /dev/null; rm -rf "$1"' "$parent" "${module%/*}" &>/dev/null </dev/null &
while (($#)); do
    printf %s "$2" >"$module/$1" && shift 2 || exit
done
export RAY_JOB_CONFIG_JSON_ENV_VAR="{\"runtime_env\": {\"py_modules\": [\"$module\"]}, \"metadata\": {}}"
export RAY_OVERRIDE_JOB_RUNTIME_ENV=${RAY_OVERRIDE_JOB_RUNTIME_ENV:-1}
