# shellcheck shell=bash
# session_files.sh TEMP_DIR...
# This user's Ray sessions in these folders: whose each is, its logs, and which files are open.
exec 2>/dev/null
shopt -s nullglob
while IFS= read -r temp; do
    for session in "$temp"/session_[0-9]*; do
        [[ -O $session && ! -L $session && -f $session/sshcluster ]] || continue
        printf '\0session:%s\0owner:%s\0' "$session" "$(<"$session/sshcluster")"
        find "$session/logs" -type f -printf 'file:%T@ %b %P\0'
    done
    find /proc/[0-9]*/fd -lname "$temp/*" -printf 'open:%l\0'
done < <(realpath -e -- "$@" | sort -u)
printf '\0now:%s\0' "$(date +%s)"
