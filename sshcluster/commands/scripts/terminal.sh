# shellcheck shell=bash
# staged SCRIPT prints the path of a one-time script that runs SCRIPT in this environment. A terminal
# cannot take it on stdin, a command line would show it, and a tmux server has its own variables.
staged() {
    local file
    file=$(mktemp) || return
    {
        printf 'rm -f %q\n' "$file"
        dump_environment
        declare -f dump_environment staged interactive needs
        printf '%s\n' "$1"
    } >"$file" && printf %s "$file"
}

# ~/.bashrc may activate another environment, so ours is applied again after it.
interactive() {
    [[ ${SHELL:-bash} == *bash ]] || exec "$SHELL"
    exec bash --rcfile <(echo '[ ! -e ~/.bashrc ] || . ~/.bashrc' && dump_environment) -i
}

needs() {
    type -P "$1" >/dev/null || { echo "$1 is not installed here" >&2 && exit 127; }
}
