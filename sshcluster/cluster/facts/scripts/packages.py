"""This Python's version, and that of each of its packages."""

import json
import platform
import sys
from importlib import metadata

found = [each.metadata for each in metadata.distributions()]
packages = {each["Name"]: each["Version"] for each in reversed(found) if each and each["Name"]}
answer = {"python": platform.python_version(), "packages": packages}
sys.stdout.write(f"\nsshcluster-answer {json.dumps(answer)}\n")
