# shellcheck shell=bash
# reach.sh SECONDS GREETING ADDRESS PORT [ADDRESS PORT]...
# Connects to up to 100 at once. With a GREETING, the other side must say it to count as open.
seconds=$1 greeting=$2
shift 2
while (($#)); do
    (
        # shellcheck disable=SC2016
        said=$(LC_ALL=C timeout "$seconds" bash --norc -c \
            'exec 3<>"/dev/tcp/$1/$2" || exit; [ -z "$3" ] || head -n 1 <&3' _ "$1" "$2" "$greeting" 2>&1)
        case $?:$said in
        "0:$greeting") outcome=open ;;
        0:*) outcome='answered by another machine' ;;
        124:*) outcome='no answer' ;;
        *refused*) outcome=refused ;;
        *) outcome=${said##*: } ;;
        esac
        printf '\0reach:%s %s %s\0' "$1" "$2" "$outcome"
    ) &
    ((++started % 100)) || wait
    shift 2
done
wait
