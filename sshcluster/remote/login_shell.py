"""A user's command in the shell that Ray's launcher gives it; conda's hooks rely on that."""

from collections.abc import Mapping

from sshcluster.base import quoting

# Printed before and after the login files. Terminals and `clean_line` drop such control sequences.
_BEGUN = "\x1b[?7701h"
_DONE = "\x1b[?7701l"


def in_login_shell(
    command: str, variables: Mapping[str, str], prelude: str = "", tag: str = ""
) -> str:
    """`tag` shows in the process list while the command runs. The command itself does not."""
    body = (
        f"unset SSHCLUSTER_COMMAND; echo '{_DONE}'\n"
        + quoting.exports({"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore", **variables})
        + f"{prelude}\n(eval {quoting.quote(command)})"
    )
    launcher = f'[ ! -e ~/.bashrc ] || source ~/.bashrc; eval "$SSHCLUSTER_COMMAND" #{tag}'
    # Two commands, because bash prints the whole of one that is killed.
    export = f"export SSHCLUSTER_COMMAND={quoting.quote(body)}"
    return f"{{ {export}; echo '{_BEGUN}'; bash --login -i -c {quoting.quote(launcher)}; }}"


def is_in_login_files(output: bytes | bytearray) -> bool:
    """Whether the output of an `in_login_shell` script stops before its command began."""
    return output.startswith(_BEGUN.encode()) and _DONE.encode() not in output
