# shellcheck shell=bash
# lock.sh NAME HOLDER LEASE
# Holds the lock while heartbeats come on stdin. Each one rewrites the file, which lets a second
# operator tell a live holder (answer at once) from a lost one (wait for its lease to run out).
folder=$LOCKS_FOLDER
mkdir -m 700 "$folder" 2>/dev/null
if [[ -L $folder || ! -O $folder ]]; then
    echo "$folder is not this user's own folder"
    exit 1
fi
file=$folder/$1.lock
exec 9>>"$file" || exit
first=$(<"$file")
until flock -w 0.2 9; do
    (($? == 1)) || exit
    now=$(<"$file")
    if [[ -n $now && $now != "$first" ]]; then
        echo "held-by ${now#* }"
        exit
    fi
    echo
done
echo "0 $2" >"$file"
echo acquired
while read -r -t "$3" line && [[ -z $line ]]; do
    echo "$((++beats)) $2" >"$file"
    echo
done
