# shellcheck shell=bash
# What scripts/demo and scripts/test share. Source it from the top of the checkout.
PATH=$PATH:/usr/sbin:/sbin

# need_packages FILE:PACKAGE...  installs each package whose file or command is missing.
need_packages() {
    local pair missing=() install=(env DEBIAN_FRONTEND=noninteractive apt-get) sudo=()
    for pair; do
        [[ -e ${pair%:*} ]] || command -v "${pair%:*}" >/dev/null || missing+=("${pair##*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID)) && sudo=(sudo -n)
    if ! command -v apt-get >/dev/null || ! "${sudo[@]}" true 2>/dev/null; then
        echo "Some system packages are missing. Run this (or its like), then try again:" >&2
        echo "  sudo apt-get install ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" "${install[@]}" update -qq
    "${sudo[@]}" "${install[@]}" install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# own_venv REQUIREMENT...  makes .venv if need be, and installs into it.
own_venv() {
    if [[ ! -x .venv/bin/uv ]]; then
        need_packages python3:python3
        python3 -c 'import ensurepip' 2>/dev/null || need_packages no-such-command:python3-venv
        python3 -m venv .venv
        .venv/bin/pip install --quiet uv
    fi
    .venv/bin/uv pip install --quiet --python .venv "$@"
}

# set_up_tests  installs all that the tests without hosts need.
set_up_tests() {
    need_packages git:git openssl:openssl rsync:rsync ssh:openssh-client systemd-analyze:systemd
    own_venv --editable '.[dev]'
}

# test_on_hosts ARGUMENT...  is pytest, with more tests at once than cores, as some mostly wait.
test_on_hosts() {
    .venv/bin/pytest --numprocesses 3 --maxschedchunk 1 "$@"
}
