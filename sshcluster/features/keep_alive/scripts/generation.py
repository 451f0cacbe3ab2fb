"""generation.py: the head puts its generation into Ray's store, and a worker reads it there.

A worker that was off during a change learns of it this way.
"""

import json
import os
import sys
import time

from ray._raylet import GcsClient

KEY = b"sshcluster-generation"
found = None
try:
    store = GcsClient(address=os.environ["SSHCLUSTER_GCS"])
    if own := os.environ.get("SSHCLUSTER_GENERATION"):
        store.internal_kv_put(KEY, own.encode(), True, b"sshcluster")
    deadline = time.monotonic() + 30  # the head's keeper may be about to put it
    while not (found := store.internal_kv_get(KEY, b"sshcluster")) and time.monotonic() < deadline:
        time.sleep(0.2)
except Exception as error:
    if "authenticat" not in f"{error!r}".lower():
        raise
    found = b"another token"
sys.stdout.write(f"\nsshcluster-answer {json.dumps({'generation': (found or b'').decode()})}\n")
sys.stdout.flush()
os._exit(0)
