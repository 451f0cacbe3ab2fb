"""job_escape.py COMMAND...: runs it, and passes its output on in ASCII, escaped as in a URL.

Ray reads a job's log as strict UTF-8. One other byte, or a character that is half written, ends its
stream of the log and loses the job's exit code. job_relay.py turns the escapes back.

The log ends with `%=` and the exit code, since Ray may overwrite its own note of that. A node that
is first asked for a log starts to watch all running jobs, and fails those that end in that second.
"""

import array
import fcntl
import os
import select
import signal
import string
import subprocess
import sys
import termios
from urllib.parse import quote_from_bytes

PLAIN = string.punctuation.replace("%", "") + " \t\n"  # not \r, which Ray would read as \n


def pass_on(data: bytes) -> None:
    sys.stdout.write(quote_from_bytes(data, PLAIN))
    sys.stdout.flush()


def main() -> int:
    # Ray signals the command too, and what it prints as it ends still has to be passed on.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    # We keep the writing end open, and go by the command's end: its children may hold it for ever.
    reading, writing = os.pipe()
    command = subprocess.Popen(sys.argv[1:], stdout=writing, stderr=writing)
    while command.poll() is None:
        if select.select([reading], [], [], 0.1)[0]:
            pass_on(os.read(reading, 1 << 16))
    left = array.array("i", [0])
    fcntl.ioctl(reading, termios.FIONREAD, left)
    pass_on(os.read(reading, left[0]))
    code = command.returncode if command.returncode >= 0 else 128 - command.returncode
    sys.stdout.write(f"%={code}\n")
    return code


sys.exit(main())
