# shellcheck shell=bash
# compile.sh TOOLCHAIN TREE SUBDIRECTORY VERSION
# Builds the package in TREE, which is then removed. Prints the wheel's name, and then the wheel.
tree=$2 subdirectory=$3 version=$4
exec 3>&1 >&2
# Beside the tree, since /tmp may be small or refuse to run programs.
work=$(mktemp -d "${tree%/*}/.draft-XXXXXXXX") || exit
trap 'rm -rf -- "$work" "$tree"' EXIT
trap exit HUP
# The tree's files are links to blobs that others share.
cp -R --preserve=timestamps -- "$tree" "$work/source" && chmod -R u+w "$work/source" || exit

unset PYTHONPATH
# shellcheck disable=SC1091
source "$1/.sshcluster/activate" || exit
export TMPDIR=$work PIP_CONFIG_FILE=/dev/null
# The tree has no git history to take its version from.
export SETUPTOOLS_SCM_PRETEND_VERSION=$version PDM_BUILD_SCM_VERSION=$version PBR_VERSION=$version
export MAKEFLAGS=${MAKEFLAGS:--j$(nproc)}
# A build that reads the kernel's headers by itself, as evdev's does, looks in /usr/include and in
# this variable. The compiler has to see the same ones. They do not depend on the C library.
kernel=/usr/include
[[ -d $kernel/linux ]] || kernel=$("$CC" -print-sysroot)/usr/include
mkdir "$work/kernel" || exit
for headers in "$kernel"/{linux,asm,asm-generic,"$HOSTTYPE"-linux-gnu/asm}; do
    [[ ! -d $headers ]] || ln -sfn "$headers" "$work/kernel/${headers##*/}"
done
export C_INCLUDE_PATH=$work/kernel

cd -- "$work/source/$subdirectory" || exit
nice python -m pip wheel --verbose --no-deps --no-index --no-build-isolation --use-pep517 \
    --no-cache-dir --disable-pip-version-check --wheel-dir "$work/wheel" . || exit
cd "$work/wheel" && printf '%s\n' *.whl >&3 && cat -- *.whl >&3
