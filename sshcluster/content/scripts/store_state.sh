# shellcheck shell=bash
# store_state.sh FOLDER NAME OWNER HOST
# Whether the tree NAME is in FOLDER; if not, the blobs that are, and the room for more.
say() { printf '\0%s:%s\0' "$1" "$2"; }
folder=${1/#\~/$HOME}
export LC_ALL=C
say folder "$folder"
if [[ -d $folder/$2 ]]; then
    say present yes
    [[ -e $folder/$2/.sshcluster/users/$3.$4 && $folder/last-$3 -ef $folder/$2 ]] && say ready yes
    exit 0
fi
exec 2>/dev/null
say blobs "$(find "$folder/.blobs/" -type f -printf '%f %s %Ts %n\n')"
while [[ ! -e $folder/ && $folder == */* ]]; do folder=${folder%/*}; done
[[ -d $folder/ && -w $folder/ ]] || say blocked "$folder/"
say disk "$(df --output=source,avail,itotal,iavail -k "$folder/" | tail -n 1)"
say quota "$(timeout 5 quota --no-wrap --raw-grace)"
