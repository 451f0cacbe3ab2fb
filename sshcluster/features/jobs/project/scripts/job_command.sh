# shellcheck shell=bash
# job_command.sh PYTHON IMPORTS FOLDER COMMAND...
# Runs a job's command in FOLDER. It starts at the top of the project, as the paths in IMPORTS do.
SSHCLUSTER_PYTHON=$1
[[ $(type -P "${SSHCLUSTER_PYTHON##*/}") == "$SSHCLUSTER_PYTHON" ]] || PATH=${SSHCLUSTER_PYTHON%/*}:$PATH
chmod +x .sshcluster-package/bin/* 2>/dev/null && PATH=$PWD/.sshcluster-package/bin:$PATH
linker=../.sshcluster-variables/sitecustomize/link_data.py
[[ ! -e $linker ]] || "$SSHCLUSTER_PYTHON" -BIS "$linker" || exit
IFS=: read -ra folders <<<"$2"
imports=
for folder in "${folders[@]}"; do imports+=$PWD/$folder:; done
PYTHONPATH=$imports${PYTHONPATH-}
PYTHONPATH=${PYTHONPATH%:}
[[ -z ${SSHCLUSTER_STORAGE-} ]] || export RAY_STORAGE=${RAY_STORAGE:-$SSHCLUSTER_STORAGE}
# Otherwise Ray refuses a script that passes a `working_dir` of its own to ray.init.
export SSHCLUSTER_PYTHON RAY_OVERRIDE_JOB_RUNTIME_ENV=${RAY_OVERRIDE_JOB_RUNTIME_ENV:-1}
export PYTHONPATH=$PWD/.sshcluster-site${PYTHONPATH:+:$PYTHONPATH}
cd "./$3" || exit
shift 3
[[ $1 != python ]] || set -- "$SSHCLUSTER_PYTHON" "${@:2}"
type -P -- "$1" >/dev/null || [[ -e $1 ]] || { echo "$1: not found on $HOSTNAME" >&2 && exit 127; }
exec -- "$@"
