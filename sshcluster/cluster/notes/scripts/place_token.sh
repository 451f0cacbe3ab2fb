# shellcheck shell=bash
# place_token.sh TOKEN PATH...
# Prints the first path that holds TOKEN, writing it where there is no file yet. `ln` never
# overwrites, and is atomic even when several hosts share this home.
token=$1
shift
umask 077
for path; do
    path=${path/#\~/$HOME}
    if [[ ! -e $path ]]; then
        mkdir -p "${path%/*}" && draft=$(mktemp "$path.XXXXXX") || exit
        printf %s "$token" >"$draft" && ln "$draft" "$path"
        rm -f "$draft"
    fi
    if read -r found <"$path" || [[ -n $found ]] && [[ ${found%$'\r'} == "$token" ]]; then
        printf '\0placed:%s\0' "$path"
        exit
    fi
done
exit 1
