"""Where on a host Ray runs: the host itself. container.py has the other kind."""

from collections.abc import Callable, Sequence

from sshcluster.base.model import Mount
from sshcluster.remote.shell import Shell


class Runtime:
    """Where Ray runs: the host, or a container. A new one is prepared while the old one runs."""

    def __init__(self, host: Shell) -> None:
        self.host = host

    def current(self) -> Shell | None:
        """Where Ray would be running now. None is an observation: a failed look raises."""
        return self.host

    def upcoming(self) -> Shell | None:
        """Where Ray will be started; None until that has been prepared."""
        return self.host

    @property
    def place(self) -> str:
        """Tells `upcoming` from earlier containers on this host."""
        return ""

    def landing_path(self, mount: Mount) -> str:
        """Where on the host a file mount is copied to."""
        return mount.target

    def prepare(
        self, mounts: Sequence[Mount], may_replace: bool, say: Callable[[str], None]
    ) -> None:
        """Make `upcoming` exist, without disturbing `current`."""

    def switch(self) -> None:
        """Make `upcoming` the current one. Ray has been stopped."""

    def shut_down(self) -> None:
        """End what `prepare` started. Ray has been stopped."""
