# shellcheck shell=bash
# ray_logs.sh SINCE TEMP_DIR
# The ends of the logs that Ray's daemons have written since then.
logs=$2/session_latest/logs
while IFS= read -r -d '' file; do
    printf '\0%s:%s\0' "${file##*/}" "$(tail -n 150 "$file" | cut -c -600 | tr -d '\0')"
done < <(find "$logs/" -maxdepth 1 -type f -size +0 -newermt "@$1" \
    \( -name 'raylet*' -o -name 'gcs_server*' -o -name '*_agent*' \) -print0 2>/dev/null)
