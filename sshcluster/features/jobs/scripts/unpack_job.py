"""unpack_job.py FOLDER: makes a job's folder from the archive on stdin."""

import os
import sys
import tarfile

folder = os.path.expanduser(sys.argv[1])
os.makedirs(folder, 0o700)
with tarfile.open(fileobj=sys.stdin.buffer, mode="r|gz") as archive:
    archive.extraction_filter = lambda member, _: member
    archive.extractall(folder)
