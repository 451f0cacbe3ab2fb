"""Puts a folder of our own Python code on a node, with nothing but that node's Python."""

import io
import zipfile
from collections.abc import Callable, Iterable
from functools import cache

from sshcluster.base import quoting
from sshcluster.base.errors import HostError
from sshcluster.base.events import ignore
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import Shell, clean_lines

Files = Callable[[], Iterable[tuple[str, bytes]]]

_SCRIPT = """\
python={python} link={link}
"$python" -c '' || python=python3
umask 077
mkdir -p "${{link%/*}}" && draft=$(mktemp -d "$link.XXXXXX") || exit
trap 'rm -rf "$draft"' EXIT
cat >"$draft/zip" && "$python" -Im zipfile -e "$draft/zip" "$draft/new" || exit
mv -T "$draft/new" "$link-{version}" 2>/dev/null
ln -s "${{link##*/}}-{version}" "$draft/link" && mv -T "$draft/link" "$link"
"""


def unpack(shell: Shell, python: str, path: str, version: str, files: Files) -> None:
    """`path` becomes a link to this version, so that what runs an older one is not disturbed."""
    link = quoting.quote_path(path)
    said = bytearray()
    if not shell.ask(f"[ {link} -ef {link}-{version} ]").status:
        return
    script = _SCRIPT.format(python=python, link=link, version=version)
    if StreamedCommand(shell, script).run(ignore, said.extend, [_archive(files)]):
        fix = "Make room in the home folder, and check its permissions."
        raise HostError("state", f"{path} cannot be written", fix, clean_lines(said)[-3:])


@cache
def _archive(files: Files) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files():
            archive.writestr(name, content)
    return packed.getvalue()
