# shellcheck shell=bash
# store_clean.sh FOLDER PATTERN OWNER VARIABLE remove|list KEPT...
# Removes the trees that match PATTERN and that no other cluster has used, but for those named, the
# owner's last, and those that a process has in VARIABLE. Then the blobs that no tree is made of.
cd -- "${1/#\~/$HOME}" 2>/dev/null || exit 0
pattern=$2 owner=$3 variable=$4 mode=$5
shift 5
shopt -s nullglob
export LC_ALL=C
# A transfer holds this lock. Where the disk has none, flock fails with another status.
if [[ $mode == remove && -e .lock ]] && exec 9>>.lock; then
    flock -n -E 75 9 2>/dev/null
    (($? != 75)) || { echo "another command is sending files here" && exit 1; }
fi
running=$(grep -zhs "^$variable=" /proc/[0-9]*/environ | tr '\0/' '  ')
kept=() unused=()
for marks in */.sshcluster/users; do
    name=${marks%%/*} is_used=
    [[ -L $name ]] && continue
    # shellcheck disable=SC2053
    [[ $name == $pattern ]] || is_used=yes
    [[ " $* $running " == *" $name "* || last-$owner -ef $name ]] && is_used=yes
    [[ $is_used || $mode == list ]] || rm -f "${marks:?}/${owner:?}"*
    for mark in "$marks"/*; do [[ ${mark##*/} == "$owner"* ]] || is_used=yes; done
    if [[ $is_used ]]; then kept+=("$name"); else unused+=("$name"); fi
done
list=$(mktemp) || exit
trap 'rm -f "$list"' EXIT
# If this list were cut short, blobs that are in use would go.
sort -u /dev/null "${kept[@]/%//.sshcluster/blobs}" >"$list" || exit
orphans() { comm -23 <(ls .blobs 2>/dev/null) "$list"; }
freed=0
while IFS=- read -r _ size _; do ((freed += size)); done < <(orphans | grep -xE '[0-9a-f]+-[0-9]+-[0-9]+')
printf '\0unused:%s\0freed:%s\0' "${unused[*]}" "$freed"
[[ $mode == list ]] && exit
# A tree goes as it came, all at once.
for name in "${unused[@]}"; do mv -T "$name" ".draft-$name-$RANDOM" 2>/dev/null; done
for draft in .draft-*; do find "$draft" -type d ! -writable -exec chmod u+w {} +; done
rm -rf .draft-* .first-* .seed-*
[[ ! -d .blobs ]] || orphans | (cd .blobs && xargs -r -d '\n' rm -f --)
