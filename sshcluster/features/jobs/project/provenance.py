"""Which code a job runs: the project's commit, and how the shipped files differ from it."""

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sshcluster.base.secrets import without_secrets
from sshcluster.features.jobs.project.files import Project, holds_secrets

_LARGEST_NEW_FILE = 200_000


@dataclass(frozen=True)
class Provenance:
    commit: str | None = None
    diff: str = ""


def read_provenance(project: Project, secrets: Collection[str]) -> Provenance:
    """Files of secrets are left out of the diff, and what looks like a secret is blanked."""
    if not (commit := _git(project, "rev-parse", "--verify", "--quiet", "HEAD").strip()):
        return Provenance()
    shipped = set(map(str, project.files))
    changed = _git(project, "diff", "--name-only", "--no-renames", "--relative", "-z", "HEAD")
    names = [
        name
        for name in filter(None, changed.split("\0"))
        if not holds_secrets(name) and (name in shipped or not (project.folder / name).exists())
    ]
    options = ["--no-ext-diff", "--no-textconv", "--no-color", "--relative"]
    options += ["--src-prefix=a/", "--dst-prefix=b/"]
    parts = [
        _git(project, "diff", *options, "HEAD", "--", *names[first : first + 500])
        for first in range(0, len(names), 500)
    ]
    new = set(_git(project, "ls-files", "--others", "-z", "--exclude-standard").split("\0"))
    parts += _as_new_files(project, sorted(n for n in new & shipped if not holds_secrets(n)))
    return Provenance(commit, without_secrets("".join(parts), secrets, in_code=True))


def _as_new_files(project: Project, names: list[str]) -> Iterator[str]:
    for name in names:
        yield f"diff --git a/{name} b/{name}\nnew file mode 100644\n"
        path = project.folder / name
        with contextlib.suppress(OSError):
            data = path.read_bytes() if path.stat().st_size <= _LARGEST_NEW_FILE else b"\0"
            if b"\0" in data:
                yield f"Binary files /dev/null and b/{name} differ\n"
            elif lines := re.findall(r"[^\n]*\n|[^\n]+", os.fsdecode(data)):
                yield f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(lines)} @@\n"
                yield "".join(f"+{line}" for line in lines)
                yield "" if data.endswith(b"\n") else "\n\\ No newline at end of file\n"


def _git(project: Project, *arguments: str) -> str:
    """Empty without git, or outside a repository."""
    with contextlib.suppress(OSError):
        argv = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        done = subprocess.run(argv, cwd=project.folder, capture_output=True)
        return "" if done.returncode else os.fsdecode(done.stdout)
    return ""
