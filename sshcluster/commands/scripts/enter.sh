# shellcheck shell=bash
# enter SECONDS MARKER LOGIN...
# Takes on the environment of the first LOGIN that tells one, and points Ray's clients at the raylet
# that carries MARKER. Copying it keeps dotfiles and runners away from the command's own streams.
enter() {
    local seconds=$1 marker=$2 line said='' file word raylets=()
    shift 2
    for file in /proc/[0-9]*/comm; do
        read -r word <"$file" && [[ $word == raylet ]] || continue
        grep -qzxF -- "$marker" "${file%/*}/environ" && raylets+=("${file%/*}")
    done 2>/dev/null
    # The environment that Ray runs in need not be the newest on this host.
    for file in "${raylets[@]}"; do
        word=$(grep -z ^SSHCLUSTER_ENVIRONMENT= "$file/environ" | tr -d '\0') && [[ $word ]] && export "${word?}"
    done 2>/dev/null
    while (($#)); do
        while IFS= read -r -t "$seconds" line && [[ $line != sshcluster-en[vd]:* ]]; do
            said+=$line$'\n'
        done < <(eval "$1" 2>&1; printf '\nsshcluster-end:%s\n' $?)
        [[ $line == sshcluster-end:0 ]] || break
        shift
    done
    if [[ $line != sshcluster-env:* ]]; then
        printf %s "$said"
        return 1
    fi
    eval "$(printf %s "${line#*:}" | base64 -d)"
    for file in "${raylets[@]}"; do
        while IFS= read -r -d '' word; do
            case $word in
            RAY_AUTH_TOKEN_PATH=* | RAY_USE_TLS=* | RAY_TLS_* | SSHCLUSTER_TLS=*) export "${word?}" ;;
            SSHCLUSTER_STORAGE=*) export "${word?}" RAY_STORAGE="${RAY_STORAGE:-${word#*=}}" ;;
            SSHCLUSTER_STORAGE_*=* | *_SOCKET_IFNAME=* | VLLM_HOST_IP=*) export "${word?}" ;;
            PYTHONPATH=*/sshcluster/storage-client*) export "${word?}" ;;
            --gcs-address=*) export RAY_ADDRESS=${RAY_ADDRESS:-${word#*=}} ;;
            # A wrapper script has activated something that no rehearsal could see.
            PATH=*) (($# > 1)) || export "${word?}" ;;
            esac
        done < <(cat "$file"/{environ,cmdline})
    done 2>/dev/null
    true
}
