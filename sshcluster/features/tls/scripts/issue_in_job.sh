# shellcheck shell=bash
# A queued job starts on a node that nobody knew beforehand, so it makes its own certificate.
sshcluster_issue() {
    local from=$SSHCLUSTER_TLS made=$SSHCLUSTER_TEMP/certificate.pem address
    local names=DNS:localhost,IP:127.0.0.1,IP:::1
    for address in $(hostname -I); do names+=,IP:$address; done
    [[ -s $made ]] || openssl req -new -key "$from/key.pem" -subj /CN=sshcluster |
        openssl x509 -req -CA "$from/authority.pem" -CAkey "$from/authority-key.pem" -days 3650 \
            -set_serial "1$RANDOM$RANDOM" -extfile <(echo "subjectAltName=$names") -out "$made" || return
    export RAY_USE_TLS=1 RAY_TLS_CA_CERT=$from/authority.pem
    export RAY_TLS_SERVER_CERT=$made RAY_TLS_SERVER_KEY=$from/key.pem
}
if [[ ${SSHCLUSTER_TLS_RAY-} && -z ${RAY_USE_TLS-}${SSHCLUSTER_REHEARSAL-} ]]; then
    sshcluster_issue || { echo "with tls: true, a queue's nodes need the program openssl" && exit 1; }
fi
