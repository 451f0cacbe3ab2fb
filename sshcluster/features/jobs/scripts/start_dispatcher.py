"""start_dispatcher.py NAME SESSION ARGUMENT...: unpacks and runs the dispatcher, unless one runs.

Its code is in SSHCLUSTER_CODE, as a zip file in base 64.
"""

import base64
import fcntl
import os
import sys

session = sys.argv[2]  # Ray's own folder is on a local disk, which has locks
try:
    fcntl.flock(os.open(session, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit()
code = os.path.join(session, "sshcluster-dispatcher.zip")
with open(code, "wb") as file:
    file.write(base64.b64decode(os.environ.pop("SSHCLUSTER_CODE")))
sys.path.insert(0, code)

from sshcluster.features.jobs.dispatcher.main import main  # noqa: E402

main(*sys.argv[3:])
