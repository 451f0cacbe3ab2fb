# shellcheck shell=bash
# job_outputs.sh JOB FOLDER TEMP_DIR
# Names the folders in which a job has left something. FOLDER is empty on a worker.
exec 2>/dev/null
shopt -s nullglob
manifest=.sshcluster-$1 folder=${2/#\~/$HOME}

# Notes, for rsync to leave out, the files that are still as they were shipped.
mark_unchanged() {
    (cd "$1" && LC_ALL=C sha256sum -c "$manifest" |
        sed -n 's/[][*?]/\\&/g; s,^\(.*\): OK$,/\1,p' >.sshcluster-unchanged)
}

if [[ -n $folder && -d $folder/work ]]; then
    mark_unchanged "$folder/work"
    printf '\0job:%s\0' "$folder"
    # Tune and Train take no default folder from us, so theirs are known by when they were written.
    before_end=()
    if [[ -e $folder/.sshcluster-ended ]]; then
        before_end=(! -newer "$folder/.sshcluster-ended")
    elif ! kill -0 "$(<"$folder/.sshcluster-begun")"; then
        before_end=(! -newer "$folder/output.log")
    fi
    for results in ~/ray_results/*/; do
        [[ -z $(find "$results" -newer "$folder/.sshcluster-begun" "${before_end[@]}" -print -quit) ]] ||
            printf '\0results:%s\0' "${results%/}"
    done
fi
for copy in "$3"/session_2*/runtime_resources/working_dir_files/*/; do
    [[ -f $copy$manifest ]] && mark_unchanged "$copy" && printf '\0tasks:%s\0' "$copy"
done
true
