# shellcheck shell=bash
# store_adopt.sh FOLDER NAME OWNER HOST TEST
# Sees that TEST passes in the tree's folder on this host, and notes the tree as the owner's last.
cd -- "${1/#\~/$HOME}" || exit
mark=$2/.sshcluster/users/$3.$4
if [[ ! -e $mark ]]; then
    (cd -- "$2" && eval "$5") && : >"$mark" || exit
fi
rm -rf .seed-*
ln -s "$2" ".draft-$3.$4.$$" && mv -T ".draft-$3.$4.$$" "last-$3"
