# shellcheck shell=bash
# environment_receive.sh FOLDER STAMP COPY
# Functions that take in zstd and a Python on a host that has neither, for receive.py to do the rest.
set -o pipefail
stamp=$2 copy=$3 # of the input, which is of no use after a failure
export LC_ALL=C
umask 022
mkdir -p -- "$1/.blobs" && cd -- "$1" && draft=$(mktemp -d "$PWD/.draft-XXXXXXXX") || exit
trap 'rm -rf -- "$draft" ${copy:+"$copy"}' EXIT
trap exit HUP

# Unlike `head`, dd never reads past its count.
take() { dd iflag=fullblock,count_bytes bs=1M count="$1" status=none; }

# seed PATH KEY [LENGTH [zstd]]  With a LENGTH, the blob comes on stdin.
seed() {
    local file=$draft/seed/$1
    mkdir -p "${file%/*}" || exit
    if (($# == 2)); then
        ln ".blobs/$2" "$file" 2>/dev/null || cp ".blobs/$2" "$file" || exit
        return
    fi
    if (($# == 3)); then take "$3"; else take "$3" | "$draft/seed/bin/zstd" -dcq; fi >"$file" || exit
    [[ $2 == *-$(stat -c %s "$file")-* ]] && touch -d "@$stamp" "$file" && chmod "${2##*-}" "$file" || exit
    ln -f "$file" ".blobs/$2" 2>/dev/null || cp -f "$file" ".blobs/$2" || exit
}
