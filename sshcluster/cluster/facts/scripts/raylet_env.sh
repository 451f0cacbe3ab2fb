# shellcheck shell=bash
# Takes on the environment of the running raylet ($1): the one the start commands really gave Ray.
unset PYTHONHOME
while IFS= read -r -d '' variable; do
    [[ $variable =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] && export "${variable?}" 2>/dev/null
done <"/proc/$1/environ"
cd "/proc/$1/cwd" 2>/dev/null || cd / || exit
