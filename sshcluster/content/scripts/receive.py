"""receive.py DRAFT PREFIX PLACEHOLDER STAMP: stores the blobs on stdin and links them into DRAFT.

It runs in the store's folder, on a Python that may have only the modules below. The input is
two tables and then the blobs. One table has each blob's key and how much of it is here already, and
the other each path with its kind and its key or target. A line with its length comes before each.
"""

import errno
import os
import sys
from _hashlib import openssl_sha256 as sha256  # hashlib itself needs many more files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

BLOBS = b".blobs/"
BLOCK = 1 << 18
STAMP = int(sys.argv[4])
DISTURBED = "another command is changing this folder"

source = sys.stdin.buffer


def table(width: int) -> "list[tuple[bytes, ...]]":
    fields = source.read(int(source.readline())).split(b"\0")[:-1]
    return list(zip(*[iter(fields)] * width))


def is_whole(key: bytes) -> bool:
    try:
        about = os.stat(BLOBS + key)
    except FileNotFoundError:
        return False
    return (about.st_size, about.st_mtime) == (int(key.split(b"-")[1]), STAMP)


def remove(key: bytes) -> None:
    if os.path.lexists(BLOBS + key):
        os.unlink(BLOBS + key)


def store(key: bytes, position: int) -> None:
    digest, size, mode = key.split(b"-")
    if is_whole(key):  # another cluster may be filling this folder too
        for _ in incoming(int(size) - position):
            pass
        return
    if not position:
        remove(key)
    content = sha256()
    with open(BLOBS + key, "r+b" if position else "wb") as file:
        while file.tell() < position:
            if not (data := file.read(min(BLOCK, position - file.tell()))):
                sys.exit(DISTURBED)
            content.update(data)
        for data in incoming(int(size) - position):
            content.update(data)
            file.write(data)
        if not content.hexdigest().encode().startswith(digest):
            remove(key)
            sys.exit("a file has changed on its way here")
        file.flush()
        os.utime(file.fileno(), (STAMP, STAMP))
        os.chmod(file.fileno(), int(mode, 8))


def incoming(length: int) -> "Iterator[bytes]":
    while length:
        if not (data := source.read(min(BLOCK, length))):
            sys.exit("the transfer has ended early")
        length -= len(data)
        yield data


def filled_in(data: bytes, placeholder: bytes, prefix: bytes) -> bytes:
    """As conda does it: in a program, each string is padded to keep its length."""
    if b"\0" not in data:
        return data.replace(placeholder, prefix)
    filled = bytearray(data)
    end = 0
    while (start := data.find(placeholder, end)) >= 0:
        end = data.find(b"\0", start)
        end = len(data) if end < 0 else end
        filled[start:end] = data[start:end].replace(placeholder, prefix).ljust(end - start, b"\0")
    return bytes(filled)


def place(path: bytes, kind: bytes, value: bytes, placeholder: bytes, prefix: bytes) -> None:
    if kind == b"link":
        return os.symlink(value, path)
    if kind == b"folder":
        return os.makedirs(path, exist_ok=True)
    if not is_whole(value):
        sys.exit(DISTURBED)
    if kind == b"file":
        try:
            return os.link(BLOBS + value, path)
        except OSError:  # this disk has no hard links, or the blob has too many
            pass
    with open(BLOBS + value, "rb") as blob, open(path, "wb") as file:
        if kind == b"template":
            file.write(filled_in(blob.read(), placeholder, prefix))
        else:
            file.writelines(iter(lambda: blob.read(BLOCK), b""))
    os.utime(path, (STAMP, STAMP))
    os.chmod(path, int(value[-3:], 8))


def main() -> None:
    draft, prefix, placeholder = map(os.fsencode, sys.argv[1:4])
    blobs = table(2)
    entries = table(3)
    begun = []
    try:
        for key, position in blobs:
            begun.append(key)
            store(key, int(position))
        for folder in sorted({b".sshcluster", *(os.path.dirname(path) for path, _, _ in entries)}):
            os.makedirs(draft + b"/" + folder, exist_ok=True)
        for path, kind, value in entries:
            place(draft + b"/" + path, kind, value, placeholder, prefix)
        with open(draft + b"/.sshcluster/blobs", "wb") as file:
            file.writelines(
                value + b"\n" for _, kind, value in entries if kind in (b"file", b"template")
            )
    except OSError as error:
        # A running cluster may need the disk more than the next attempt needs these.
        for key in begun if error.errno in (errno.ENOSPC, errno.EDQUOT) else ():
            remove(key)
        sys.exit(f"{os.fsdecode(error.filename or 'a file')}: {error.strerror}")


main()
