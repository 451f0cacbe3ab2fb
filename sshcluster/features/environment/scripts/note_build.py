"""The `sitecustomize` of a package's build: notes where it runs, and what is installed there."""

import importlib.metadata
import json
import os
import sysconfig

# The build's own child processes find no such variable.
if note := os.environ.pop("SSHCLUSTER_BUILD_NOTE", None):
    packages = importlib.metadata.distributions(path=[sysconfig.get_path("purelib")])
    installed = [f"{each.metadata['Name']}=={each.version}" for each in packages]
    with open(note, "w") as file:
        json.dump({"folder": os.getcwd(), "installed": installed}, file)
    if "SSHCLUSTER_END_BUILD" in os.environ:
        os._exit(1)
