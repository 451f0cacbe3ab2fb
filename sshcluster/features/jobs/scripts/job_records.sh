# shellcheck shell=bash
# job_records.sh KEEPER [JOB]
# What the head's disk says of this job, or of all, and the process that runs each one now.
exec 2>/dev/null
shopt -s nullglob
say() { printf '\0%s:%s\0' "$1" "$2"; }
read -r since <"$STATE_FOLDER/$1/since"
say keeper "$since"
say boot "$(boot)"
say now "$(date +%s)"
if [[ $2 ]]; then folders=("$JOBS_FOLDER"/"$2"); else folders=("$JOBS_FOLDER"/*); fi
for folder in "${folders[@]}"; do
    [[ -e $folder/.sshcluster-history ]] || continue
    IFS= read -r -d '' history <"$folder/.sshcluster-history"
    # An attempt may begin or end between two looks. So "it has no process" has to hold across one.
    while :; do
        read -r pid <"$folder/.sshcluster-begun" && grep -qF "/${folder##*/}/" "/proc/$pid/cmdline" && break
        pid='' before=$history
        IFS= read -r -d '' history <"$folder/.sshcluster-history"
        [[ $history != "$before" ]] || break
    done
    say job "${folder##*/} $pid"$'\n'"$history"
done
