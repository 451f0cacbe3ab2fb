# shellcheck shell=bash
# remove_logs.sh SESSION running|ended LOG...
# Of a session that has ended, Ray's own small files go too, and the folder if that empties it.
cd -- "$1" || exit
session=$1 state=$2
shift 2
(($# == 0)) || printf 'logs/%s\0' "$@" | xargs -0 rm -f -- || exit
[[ $state == ended && -z $(find logs -type f ! -name 'job-driver-*' -print -quit) ]] || exit 0
# By their exact names, since a job may have left its results here.
rm -rf sockets metrics/{grafana,prometheus} {node_ip_address,ports_by_node,prom_metrics_service_discovery}.json{,.lock}
rm -f sshcluster-{private,offers}
find . -maxdepth 1 -type f -regextype posix-extended -regex '.*_port_[0-9a-f]{56}' -delete
find . -mindepth 1 -type d -empty -delete
if [[ $(ls -A) == sshcluster ]]; then rm sshcluster && rmdir -- "$session"; fi
