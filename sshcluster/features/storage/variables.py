"""The variables that tell Ray of the storage. Running clusters have them, so they cannot change."""

from collections.abc import Mapping

PATH = "SSHCLUSTER_STORAGE"  # what a script passes as its storage_path
FOLDER = "SSHCLUSTER_STORAGE_FOLDER"  # on the head
URL = "SSHCLUSTER_STORAGE_URL"  # this and the next only where the head serves it
SECRET = "SSHCLUSTER_STORAGE_SECRET"


def among(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name in (PATH, FOLDER, URL, SECRET)}
