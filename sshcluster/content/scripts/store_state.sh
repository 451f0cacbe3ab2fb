# shellcheck shell=bash
# store_state.sh FOLDER NAME OWNER HOST blobs|damage|brief
# Whether the tree NAME is in FOLDER; if not, the room for it. It may also list the blobs that are
# there, or look for a file in the tree that was written after the tree was made.
say() { printf '\0%s:%s\0' "$1" "$2"; }
folder=${1/#\~/$HOME}
tree=$folder/$2
export LC_ALL=C
exec 2>/dev/null
say folder "$folder"
if [[ -d $tree && $5 == damage && $(find "$tree"/* ! -type l -newer "$tree/.sshcluster/blobs" -print -quit) ]]; then
    say damaged yes
elif [[ -d $tree ]]; then
    say present yes
    [[ -e $tree/.sshcluster/users/$3 ]] && say used yes
    [[ -e $tree/.sshcluster/users/$3.$4 && $folder/last-$3 -ef $tree ]] && say ready yes
    exit 0
fi
[[ $(find "$folder/.blobs/" -type f -print -quit) ]] && say stocked yes
[[ $5 == blobs ]] && say blobs "$(find "$folder/.blobs/" -type f -printf '%f %s %Ts %n\n')"
while [[ ! -e $folder/ && $folder == */* ]]; do folder=${folder%/*}; done
[[ -d $folder/ && -w $folder/ ]] || say blocked "$folder/"
say disk "$(df --output=source,avail,itotal,iavail -k "$folder/" | tail -n 1)"
say quota "$(timeout 5 quota --no-wrap --raw-grace)"
