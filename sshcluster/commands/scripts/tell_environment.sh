# shellcheck shell=bash
# Runs in the place of the `ray` program in $1. A Ray that is named by its path is not on the PATH.
[[ $1 != */* ]] || PATH=$(cd -- "${1%/*}" && pwd):$PATH
printf '\nsshcluster-env:%s\n' "$(dump_environment | base64 -w0)"
