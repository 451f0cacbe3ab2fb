# shellcheck shell=bash
# Prints shell that recreates this environment, less what belongs to a terminal or to us.
dump_environment() {
    local name
    echo unset PYTHONHOME
    for name in $(compgen -e); do
        case $name in
        SSHCLUSTER_STORAGE*) printf 'export %s=%q\n' "$name" "${!name}" ;;
        _ | SHLVL | *PWD | SHELLOPTS | BASHOPTS | SSHCLUSTER_*) ;;
        TERM | TMUX | TMUX_PANE | STY | SSH_TTY | COLUMNS | LINES) ;;
        *) printf 'export %s=%q\n' "$name" "${!name}" ;;
        esac
    done
    declare -fx
    printf 'cd %q\n' "$PWD"
}
