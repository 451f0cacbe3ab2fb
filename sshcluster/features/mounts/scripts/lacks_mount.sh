# shellcheck shell=bash
# lacks_mount.sh TARGET MODE BYTES
# Succeeds if TARGET holds no more than BYTES, and $python can fill it. A folder has a MODE.
target=${1/#\~/$HOME}
exec 2>/dev/null
[[ $2 || ($1 != */ && ! -d $target && ! -L $target) ]] || exit
read -r held _ < <(du -sbD --exclude='.sshcluster-mount-*' -- "$target")
((${held:-0} <= $3)) || exit
# shellcheck disable=SC2154
"$python" -IS -c 'import ssl, sys; sys.exit(sys.version_info < (3, 8))' || exit
# shellcheck disable=SC2174 # the folders above it get the usual mode
[[ -z $2 ]] || mkdir -p -m "$2" -- "$target"
