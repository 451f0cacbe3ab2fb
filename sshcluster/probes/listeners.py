"""Short-lived listeners on a node, in the places where Ray would listen."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from sshcluster.errors import HostError
from sshcluster.probes import source
from sshcluster.probes.ray_environment import Environment
from sshcluster.remote.conversation import Conversation
from sshcluster.remote.shell import Shell


@dataclass(frozen=True)
class Listening:
    ports: Mapping[int, int]  # asked for -> got; they differ for 0, and one that is taken is absent
    address: str | None  # from which this node reaches the peer


@contextlib.contextmanager
def listening(
    shell: Shell, environment: Environment, ports: Iterable[int], greeting: str, peer: str
) -> Iterator[Listening]:
    said: list[str] = []
    script = environment.python_probe("listen.py", greeting, peer, *ports)
    with contextlib.closing(Conversation(shell, script, said.append)) as listener:
        listener.wait_for(lambda: source.answer(said), shell.patience)
        if listener.lost:
            raise listener.lost
        answer = source.answer(said) or {"ports": [], "address": None}
        yield Listening(dict(answer["ports"]), answer["address"])
        # Ray may want these ports next.
        with contextlib.suppress(HostError):
            listener.send("done")
        listener.ended.wait(shell.silence)
