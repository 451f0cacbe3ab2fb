# shellcheck shell=bash
# relay_fetch.sh FILE ADDRESS PORT SECRET LENGTH SHA256
# Copies what relay_serve.py has. Only the digest, which came by SSH, makes it fit to run.
file=$1 piece=$((16 << 20))
trap 'rm -f -- "$file"' EXIT
trap exit HUP
exec 4<>"/dev/tcp/$2/$3" && read -r -t 10 _ <&4 && printf %s "$4" >&4 || exit
(umask 077 && : >"$file") || exit
for ((left = $5; left > 0; left -= piece)); do
    # A piece at a time, to notice a host that has fallen silent.
    timeout 60 dd iflag=fullblock,count_bytes bs=1M count="$piece" status=none <&4 || exit
done >>"$file"
[[ $(sha256sum <"$file") == "$6 "* ]] && trap - EXIT
