# shellcheck shell=bash
# Lists the environments that have Ray: the one on the PATH first, then those in the usual places.
short() {
    local tilde='~' # in the replacement, bash 4.2 would keep the backslash of \~
    printf %s "${1/#"$HOME"/$tilde}"
}

describe() {
    local python=$2/bin/python versions
    [[ $1 == path ]] && read -r python <"$2/bin/ray" && python=${python#'#!'}
    [[ -x $python ]] || python=$(type -P "$2/bin/python" || type -P python3)
    versions=$(cd / && "$python" -c 'import importlib.metadata as m, platform
print(m.version("ray"), platform.python_version())' 2>/dev/null) || return
    printf '\0ray:%s %s %s\0' "$versions" "$1" "$3"
}

on_path=$(type -P ray) && describe path "${on_path%/bin/ray}" -
{
    find -L ~ /opt /srv /shared -maxdepth 5 \
        \( -name lib -o -name pkgs -o -name node_modules -o -name .git -o -name .cache \) -prune \
        -o -path '*/bin/ray' -print &
    finder=$!
    (sleep 15 && kill $finder) >/dev/null &
    wait $finder
    kill $!
    while IFS= read -r prefix || [[ $prefix ]]; do
        echo "$prefix/bin/ray"
    done <~/.conda/environments.txt
} 2>/dev/null | while IFS= read -r program; do
    prefix=${program%/bin/ray}
    base=${prefix%/envs/*}
    if [[ ! -x $program ]]; then
        continue
    elif [[ -f $prefix/pyvenv.cfg ]]; then
        describe venv "$prefix" "$(short "$prefix")"
    elif [[ -f $base/etc/profile.d/conda.sh ]]; then
        describe conda "$prefix" "$(short "$base")"$'\t'"$(short "$prefix")"
    else
        describe plain "$prefix" "$(short "$prefix")"
    fi
done
