# shellcheck shell=bash
# seed.sh FOLDER NAME LENGTH SHA256 STAMP [ADDRESS PORT WORD]
# Functions that put a small Python into FOLDER/NAME, from LENGTH bytes on stdin or at the ADDRESS.
set -o pipefail
name=$2 stamp=$5
export LC_ALL=C
umask 022
mkdir -p -- "$1/.blobs" && cd -- "$1" && draft=$(mktemp -d "$PWD/.draft-XXXXXXXX") || exit
trap 'rm -rf -- "$draft"' EXIT
trap exit HUP

# Unlike `head`, dd never reads past its count.
take() { dd iflag=fullblock,count_bytes bs=1M count="$1" status=none; }

if [[ ${6-} ]]; then
    # shellcheck disable=SC2016
    timeout 300 bash -c 'exec 4<>"/dev/tcp/$0/$1" && printf %s "$2" >&4 && cat <&4' "${@:6}"
else
    take "$3"
fi >"$draft/stream" || exit
[[ $(sha256sum <"$draft/stream") == "$4 "* ]] || { echo "it has not come whole" >&2 && exit 1; }
exec <"$draft/stream"

# seed PATH KEY LENGTH [zstd]  A file with a KEY is also a blob of the tree, which need not come again.
seed() {
    local file=$draft/$1
    mkdir -p "${file%/*}" || exit
    if [[ ${4-} ]]; then take "$3" | "$draft/bin/zstd" -dcq; else take "$3"; fi >"$file" || exit
    [[ $2 ]] || return 0
    touch -d "@$stamp" "$file" && chmod "${2##*-}" "$file" || exit
    ln "$file" ".blobs/$2" 2>/dev/null
}

finish() { mv -T "$draft" "$name" || [[ -d $name ]]; }
