# shellcheck shell=bash
# relay_fetch.sh FOLDER ADDRESS PORT SECRET SIZE SHA256...
# Prints what relay_serve.py has, in pieces of SIZE. Only their digests, which came by SSH, make
# them fit to run.
piece=$1/piece size=$5
exec 4<>"/dev/tcp/$2/$3" && read -r -t 10 _ <&4 && printf %s "$4" >&4 || exit
for digest in "${@:6}"; do
    timeout 30 dd iflag=fullblock,count_bytes bs=1M count="$size" status=none <&4 >"$piece" &&
        [[ $(sha256sum <"$piece") == "$digest "* ]] && cat "$piece" || exit
done
