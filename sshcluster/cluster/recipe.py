"""How one node's Ray starts, as data. Whoever starts that node, here or on it, runs this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sshcluster.base import quoting
from sshcluster.base.errors import TransientError
from sshcluster.base.events import ignore
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.session_files import privacy_script
from sshcluster.cluster.observe import ownership
from sshcluster.cluster.observe.judge import Observation
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Shell

RAY_DEFAULTS = Scripts(__file__).text("ray_defaults.sh")


@dataclass(frozen=True)
class StartRecipe:
    identity: str
    host: str
    commands: Sequence[Sequence[str]]  # the user's, each cut where the flags go
    flags: Mapping[str, str]
    variables: Mapping[str, str] = field(repr=False)
    hooks: Sequence[str]  # shell that runs ahead of each command, so it decides afresh each time
    timeout: float  # of each command

    @property
    def final_commands(self) -> list[str]:
        return with_flags(self.commands, self.flags)

    def run(self, shell: Shell, log: Callable[[str], None] = ignore) -> list[str]:
        """Runs the commands, and returns the output of the last."""
        output = []
        for command in self.final_commands:
            log(f"$ {quoting.without_tokens(command)}")
            result = shell.run(self._in_login_shell(command), self.timeout, log)
            log(f"[exit {result.status}]")
            output = [quoting.without_tokens(line) for line in result.lines]
            if result.status:
                message = f"a start command exited with {result.status}"
                fix = "Run it by hand on the host to see more. `sshcluster config` shows it."
                raise TransientError("start", message, fix, output[-40:])
        return output

    def finish(self, shell: Shell, started: Observation) -> None:
        """What follows once the raylet is seen to run."""
        shell.ask(privacy_script(self.identity, ownership.sessions(started.raylets)))

    def as_script(self) -> str:
        """`run` and `finish` as one bash script, for a node that has none of our Python code."""
        limit = quoting.join(["timeout", self.timeout, "bash"])
        scripts = (quoting.quote(self._in_login_shell(each)) for each in self.final_commands)
        # A pipe keeps each script, which may hold a token, out of the process list.
        steps = "".join(f"{limit} <(printf %s {script}) || exit\n" for script in scripts)
        return f"{steps}({privacy_script(self.identity)})\ntrue\n"

    def _in_login_shell(self, command: str) -> str:
        tag = f"{ownership.START_TAG} {self.host} {self.identity}"
        return in_login_shell(command, self.variables, "\n".join([RAY_DEFAULTS, *self.hooks]), tag)


def with_flags(commands: Sequence[Sequence[str]], flags: Mapping[str, str]) -> list[str]:
    words = "".join(f" {quoting.quote(f'{name}={value}')}" for name, value in flags.items())
    return [words.join(pieces) for pieces in commands]
