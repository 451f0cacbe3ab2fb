# shellcheck shell=bash
# job_outputs.sh JOB TEMP_DIR FOLDER STORAGE [BEGUN ENDED]
# Names the folders in which a job has left something. A worker gets the times, and no folders.
exec 2>/dev/null
shopt -s nullglob
manifest=.sshcluster-$1 folder=${3/#\~/$HOME} storage=${4/#\~/$HOME} begun=$5 ended=$6 tops=()

# Notes, for rsync to leave out, the files that are still as they were shipped.
mark_unchanged() {
    (cd "$1" && LC_ALL=C sha256sum -c "$manifest" |
        sed -n 's/[][*?]/\\&/g; s,^\(.*\): OK$,/\1,p' >.sshcluster-unchanged)
}

if [[ -n $folder && -d $folder/work ]]; then
    mark_unchanged "$folder/work"
    begun=$(date -r "$folder/.sshcluster-request" +%s.%N || date -r "$folder/.sshcluster-begun" +%s.%N)
    ended=$(date -d tomorrow +%s)
    if [[ -e $folder/.sshcluster-ended ]]; then
        ended=$(date -r "$folder/.sshcluster-ended" +%s.%N)
    elif ! kill -0 "$(<"$folder/.sshcluster-begun")"; then
        ended=$(date -r "$folder/output.log" +%s.%N)
    fi
    printf '\0job:%s\0span:%s\0' "$folder" "${begun:+${begun%.*} ${ended%.*}}"
fi
# Tune and Train name their folders themselves, so a job's are known by when they were written.
[[ $storage && ! $storage -ef ~/ray_results ]] && tops=("$storage")
for top in ~/ray_results "${tops[@]}"; do
    for results in "$top"/*/; do
        [[ -z $begun || -z $(find "$results" -newermt "@$begun" ! -newermt "@$ended" -print -quit) ]] ||
            printf '\0results:%s\0' "${results%/}"
    done
done
for copy in "$2"/session_2*/runtime_resources/working_dir_files/*/; do
    [[ -f $copy$manifest ]] && mark_unchanged "$copy" && printf '\0tasks:%s\0' "$copy"
done
true
