"""A user's command in the shell that Ray's launcher gives it; conda's hooks rely on that."""

from collections.abc import Mapping

from sshcluster import quoting


def in_login_shell(
    command: str, variables: Mapping[str, str], prelude: str = "", tag: str = ""
) -> str:
    """`tag` shows in the process list while the command runs. The command itself does not."""
    body = (
        "unset SSHCLUSTER_COMMAND\n"
        + quoting.exports({"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore", **variables})
        + f"{prelude}\n(eval {quoting.quote(command)})"
    )
    launcher = f'[ ! -e ~/.bashrc ] || source ~/.bashrc; eval "$SSHCLUSTER_COMMAND" #{tag}'
    # Two commands, because bash prints the whole of one that is killed.
    export = f"export SSHCLUSTER_COMMAND={quoting.quote(body)}"
    return f"{{ {export}; bash --login -i -c {quoting.quote(launcher)}; }}"
