# shellcheck shell=bash
# remove_links.sh HUB_LINKS JOB...
# Removes what link_data.py has made here, but for these jobs and for models that are still there.
shopt -s nullglob
for mark in "$JOBS_FOLDER"/*/work/.sshcluster-only-links; do
    folder=${mark%/work/*}
    [[ " ${*:2} " == *" ${folder##*/} "* ]] && continue
    [[ $(find "$folder" -type f ! -name .sshcluster-only-links -print -quit) ]] || rm -rf -- "$folder"
done
for folder in "${1/#\~/$HOME}"/*; do
    find "$folder" -maxdepth 1 -xtype l -delete
    rmdir "$folder" 2>/dev/null
done
true
