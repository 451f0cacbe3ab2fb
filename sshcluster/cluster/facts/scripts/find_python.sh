# shellcheck shell=bash
# Sets $python to the interpreter behind the `ray` program in $1, and drops that argument.
# With an empty $1, any Python will do.
program=$1
shift
python=$(type -P python3 || type -P python)
if [[ -n $program ]]; then
    if ! path=$(type -P -- "$program"); then
        echo "$program: command not found"
        exit 127
    fi
    read -r -n 300 shebang _ <"$path"
    if [[ ${path##*/} == python* ]]; then
        python=$path
    elif [[ $shebang == '#!'*/python* ]]; then
        python=${shebang#'#!'}
    else
        # A shim or a wrapper: the Python beside it, or on the PATH, may be the one.
        export SSHCLUSTER_GUESSED=yes
        # shellcheck disable=SC2034
        [[ ! -x ${path%/*}/python ]] || python=${path%/*}/python
    fi
fi
