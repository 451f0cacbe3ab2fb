# shellcheck shell=bash
# pool.sh FOLDER QUERY
# The queue, and our notes on its jobs. Files are named first and read last, so that a job that is
# submitted or ends meanwhile is not taken for one that failed.
shopt -s nullglob
files=("${1/#\~/$HOME}"/[0-9]*.{out,door,started,joined,retiring,cancelled})
queue=$(eval "$2" 2>&1)
printf '\0status:%s\0queue:%s\0now:%s\0' $? "$queue" "$(date +%s)"
for file in "${files[@]}"; do
    text=$(tail -n 40 "$file") && printf '\0%s:%s\0' "${file##*/}" "$text"
done 2>/dev/null
