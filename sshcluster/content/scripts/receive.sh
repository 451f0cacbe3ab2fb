# shellcheck shell=bash
# receive.sh FOLDER STAMP [ADDRESS PORT SECRET]
# Functions that put a tree into FOLDER, with what comes on stdin. Given an ADDRESS, the blobs come
# from the relay_serve.py there, and each is held against its key before anything uses it.
set -o pipefail
stamp=$2 address=${3-} port=${4-} secret=${5-}
export LC_ALL=C
umask 022
mkdir -p -- "$1/.blobs" && cd -- "$1" && draft=$(mktemp -d "$PWD/.draft-XXXXXXXX") || exit
trap 'rm -rf -- "$draft"' EXIT
trap exit HUP
exec 5>&1

# Unlike `head`, dd never reads past its count.
take() { dd iflag=fullblock,count_bytes bs=1M count="$1" status=none; }

# fetch p|z  Prints the blobs that the table on stdin names, plain or compressed.
fetch() {
    exec 4<>"/dev/tcp/$address/$port" && read -r -t 10 _ <&4 || return
    { printf %s "$secret$1" && cat; } >&4 || return
    # In pieces, so that a host that stalls is noticed, and a slow disk here is not taken for one.
    while timeout 30 dd iflag=fullblock bs=1M count=8 status=none <&4 >"$draft/piece" || return; do
        [[ -s $draft/piece ]] || return 0
        printf '\0fetched:%s\0' "$(stat -c %s "$draft/piece")" >&5
        cat "$draft/piece" || return
    done
}

# seed PATH KEY [LENGTH [zstd]]  With a LENGTH the blob is not here yet, and takes that much of stdin.
seed() {
    local file=$draft/seed/$1 form=p unpack=(cat)
    mkdir -p "${file%/*}" || exit
    if (($# == 2)); then
        ln ".blobs/$2" "$file" 2>/dev/null || cp ".blobs/$2" "$file" || exit
        return
    fi
    [[ ${4-} ]] && form=z unpack=("$4" -dcq)
    if [[ $address ]]; then
        printf '%s\n%s\0%s\0' $((${#2} + 3)) "$2" 0 | fetch "$form"
    else
        take "$3"
    fi | "${unpack[@]}" >"$file" || exit
    [[ $(sha256sum <"$file") == "${2%%-*}"* ]] || { echo "$1 has not come whole" >&2 && exit 1; }
    touch -d "@$stamp" "$file" && chmod "${2##*-}" "$file" || exit
    ln -f "$file" ".blobs/$2" 2>/dev/null || cp -f "$file" ".blobs/$2" || exit
}

# assemble NAME OWNER ZSTD PYTHON RECEIVER ARGUMENT...  The tree appears whole, or not at all.
assemble() {
    local form=p unpack=(cat) length
    [[ $3 ]] && form=z unpack=("$3" -dcq)
    printf %s "$5" >"$draft/receive.py" || exit
    if [[ $address ]]; then
        "${unpack[@]}" >"$draft/tables" && read -r length <"$draft/tables" && cat "$draft/tables" &&
            head -c $((${#length} + 1 + length)) "$draft/tables" | fetch "$form" | "${unpack[@]}"
    else
        "${unpack[@]}"
    fi | "$4" -BIS -X utf8 "$draft/receive.py" "$draft/new" "${@:6}" || exit
    mkdir "$draft/new/.sshcluster/users" && : >"$draft/new/.sshcluster/users/$2" || exit
    sync -f . 2>/dev/null || sync || exit # coreutils before 8.24 has no -f
    mv -T "$draft/new" "$1" || [[ -d $1 ]] || exit
    rm -f .first-*
}
