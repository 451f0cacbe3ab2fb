"""admission.py: the head's keeper puts into Ray's store who may join, and a worker's reads it.

A worker that was off during a change learns of it this way: either the generation differs from its
own, or it is among the dismissed. It also learns which data it has to have.
"""

import json
import os
import sys
import time

from ray._raylet import GcsClient

NAMESPACE = b"sshcluster"
GENERATION = b"sshcluster-generation"  # keepers of earlier releases read this too
DISMISSED = b"sshcluster-dismissed"
DATA = b"sshcluster-data"


def exchange() -> "dict[str, object]":
    store = GcsClient(address=os.environ["SSHCLUSTER_GCS"])
    if own := os.environ.get("SSHCLUSTER_GENERATION"):
        store.internal_kv_put(
            DISMISSED, os.environ["SSHCLUSTER_DISMISSED"].encode(), True, NAMESPACE
        )
        with open(os.environ["SSHCLUSTER_DATA_OFFER"], "rb") as offer:
            store.internal_kv_put(DATA, offer.read(), True, NAMESPACE)
        store.internal_kv_put(GENERATION, own.encode(), True, NAMESPACE)
    deadline = time.monotonic() + 30  # the head's keeper may be about to put it
    while (
        not (found := store.internal_kv_get(GENERATION, NAMESPACE)) and time.monotonic() < deadline
    ):
        time.sleep(0.2)
    dismissed = store.internal_kv_get(DISMISSED, NAMESPACE) or b""
    return {
        "generation": (found or b"").decode(),
        "dismissed": dismissed.decode().split(),
        "data": json.loads(store.internal_kv_get(DATA, NAMESPACE) or b"{}"),
    }


try:
    answer = exchange()
except Exception as error:
    if "authenticat" not in f"{error!r}".lower():
        raise
    answer = {"generation": "another token", "dismissed": []}
sys.stdout.write(f"\nsshcluster-answer {json.dumps(answer)}\n")
sys.stdout.flush()
os._exit(0)
