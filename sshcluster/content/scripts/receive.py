"""receive.py DRAFT PREFIX PLACEHOLDER STAMP: stores the blobs on stdin and links them into DRAFT.

It runs in the folder of the environments, on a Python that has no library but `os`. The input is
two tables and then the blobs. One table has each blob's key and how much of it is here already, and
the other each path with its kind and its key or target. A line with its length comes before each.
"""

import errno
import os
import sys

BLOBS = b".blobs/"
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
    _, size, mode = key.split(b"-")
    is_needed = not is_whole(key)  # another cluster may be filling this folder too
    if is_needed and not position:
        remove(key)
    with open(BLOBS + key if is_needed else os.devnull, "r+b" if position else "wb") as file:
        if is_needed and file.seek(0, os.SEEK_END) < position:
            sys.exit(DISTURBED)
        file.seek(position)
        while position < int(size):
            if not (data := source.read(min(1 << 18, int(size) - position))):
                sys.exit("the transfer has ended early")
            position += file.write(data)
        if is_needed:
            file.flush()
            os.utime(file.fileno(), (STAMP, STAMP))
            os.chmod(file.fileno(), int(mode, 8))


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
    if not is_whole(value):
        sys.exit(DISTURBED)
    if kind == b"file":
        try:
            return os.link(BLOBS + value, path)
        except OSError:  # this disk has no hard links, or the blob has too many
            pass
    with open(BLOBS + value, "rb") as blob:
        data = blob.read()
    with open(path, "wb") as file:
        file.write(filled_in(data, placeholder, prefix) if kind == b"template" else data)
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
        for folder in sorted({os.path.dirname(path) for path, _, _ in entries}):
            os.makedirs(draft + b"/" + folder, exist_ok=True)
        for path, kind, value in entries:
            place(draft + b"/" + path, kind, value, placeholder, prefix)
        with open(draft + b"/.sshcluster/blobs", "wb") as file:
            file.writelines(value + b"\n" for _, kind, value in entries if kind != b"link")
    except OSError as error:
        # A running cluster may need the disk more than the next attempt needs these.
        for key in begun if error.errno in (errno.ENOSPC, errno.EDQUOT) else ():
            remove(key)
        sys.exit(f"{os.fsdecode(error.filename or 'a file')}: {error.strerror}")


main()
