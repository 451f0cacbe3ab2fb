# shellcheck shell=bash
# collect_logs.sh FOLDER FILES BYTES
# The ends of the logs in FOLDER: those of Ray's daemons, and then the newest of the others.
cd -- "$1" 2>/dev/null || exit 0
shopt -s nullglob
# RHEL 7's `cut` and `head` have no -z.
left=$2
{
    printf '0 %s\0' raylet.* gcs_server.*
    find . -type f ! -name 'raylet.*' ! -name 'gcs_server.*' -size +0 -printf '%T@ %P\0' | sort -zrn
} | while ((left-- > 0)) && IFS= read -r -d '' entry; do
    file=${entry#* }
    [[ -f $file ]] && printf '\0file:%s\0text:' "$file" && tail -c "$3" -- "$file" | tr -d '\0'
done
printf '\0'
