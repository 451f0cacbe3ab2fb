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
    IFS= read -r -d '' history <"$folder/.sshcluster-history"
    [[ -e $folder/.sshcluster-history ]] || continue
    read -r pid <"$folder/.sshcluster-begun" && grep -qF "/${folder##*/}/" "/proc/$pid/cmdline" || pid=
    # It may have ended between those two looks.
    [[ $pid ]] || IFS= read -r -d '' history <"$folder/.sshcluster-history"
    say job "${folder##*/} $pid"$'\n'"$history"
done
