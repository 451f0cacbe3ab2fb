# shellcheck shell=bash
# remove_links.sh HUB_LINKS CLUSTER JOB...
# Removes what link_data.py has made here, but for these jobs and for models that are still there.
shopt -s nullglob
for mark in "$JOBS_FOLDER"/*/work/.sshcluster-for-tasks; do
    folder=${mark%/work/*}
    [[ $(<"$mark") == "$2" && " ${*:3} " != *" ${folder##*/} "* ]] || continue
    results=$(find "$folder" -type f ! -name '.sshcluster-*' -print -quit) || continue
    [[ $results ]] || rm -rf -- "$folder"
done
for folder in "${1/#\~/$HOME}"/*; do
    find "$folder" -maxdepth 1 -xtype l -delete
    rmdir "$folder" 2>/dev/null
done
true
