# shellcheck shell=bash
# job_outputs.sh JOB TEMP_DIR FOLDER STORAGE [BEGUN ENDED]
# Names the folders in which a job has left something, and lists what job_results.py needs to tell
# its results from other jobs'. A worker gets the times, and no folders.
exec 2>/dev/null
shopt -s nullglob
manifest=.sshcluster-$1 folder=${3/#\~/$HOME} storage=${4/#\~/$HOME} begun=$5 ended=$6 tops=()

# Notes, for rsync to leave out, the files that are still as they were shipped, and the links to data.
mark_unchanged() {
    (cd "$1" && {
        LC_ALL=C sha256sum -c "$manifest"
        find . -type l -lname '*/data-*/files*' -printf '%P: OK\n'
    } | as_patterns >.sshcluster-unchanged)
}

as_patterns() {
    local line special
    while IFS= read -r line; do
        [[ $line == *': OK' ]] || continue
        for special in '[' ']' '*' '?'; do line=${line//"$special"/\\$special}; done
        printf '/%s\n' "${line%: OK}"
    done
}

# Sets `begun` and `ended` for the job in this folder, if it was ever started.
read_span() {
    begun=$(date -r "$1/.sshcluster-request" +%s.%N || date -r "$1/.sshcluster-begun" +%s.%N) || return
    if [[ -e $1/.sshcluster-ended ]]; then
        ended=$(date -r "$1/.sshcluster-ended" +%s.%N)
    elif grep -qF "/${1##*/}/" "/proc/$(<"$1/.sshcluster-begun")/cmdline"; then
        ended=$(date -d tomorrow +%s)
    else
        ended=$(date -r "$1/output.log" +%s.%N)
    fi
}

if [[ -z $folder && -e $JOBS_FOLDER/$1/.sshcluster-request ]]; then
    printf '\0shared:\0' # it is the head's own folder
elif [[ -z $folder && -d $JOBS_FOLDER/$1/work ]]; then
    mark_unchanged "$JOBS_FOLDER/$1/work" && printf '\0rank:%s\0' "$JOBS_FOLDER/$1/work"
elif [[ -n $folder && -d $folder ]]; then
    mark_unchanged "$folder/work"
    printf '\0job:%s\0' "$folder"
    for other in "${folder%/*}"/*; do
        [[ $other == "$folder" ]] && continue
        [[ -e $other/.sshcluster-ended && $other/.sshcluster-ended -ot $folder/.sshcluster-request ]] && continue
        read_span "$other" && printf '\0span:%s %s %s\0' "$begun" "$ended" "${other##*/}"
    done
    read_span "$folder" && printf '\0span:%s %s %s\0' "$begun" "$ended" "$1"
fi
[[ $storage && ! $storage -ef ~/ray_results ]] && tops=("$storage")
for top in ~/ray_results "${tops[@]}"; do
    [[ $begun && $ended && -d $top ]] || continue
    printf '\0top:%s\0' "$top"
    find "$top/" ! -type d \( -name '.sshcluster-job-*' -o -name .validate_storage_marker \
        -o ! -name '.sshcluster-*' -newermt "@$begun" ! -newermt "@$ended" \) -printf 'file:%T@ %P\0'
done
for copy in "$2"/session_2*/runtime_resources/working_dir_files/*/; do
    [[ -f $copy$manifest ]] && mark_unchanged "$copy" && printf '\0tasks:%s\0' "$copy"
done
true
