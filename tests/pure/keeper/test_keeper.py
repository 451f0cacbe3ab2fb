"""A keeper's lock."""

import contextlib
import errno
import fcntl
import os
from types import SimpleNamespace

import pytest

from sshcluster.base.events import ignore
from sshcluster.keeper import main


@pytest.mark.parametrize(("code", "runs"), [(errno.EAGAIN, False), (errno.ENOLCK, True)])
def test_only_a_lock_that_another_keeper_holds_ends_it(tmp_path, monkeypatch, code, runs):
    def refuse(*_):
        raise OSError(code, "no lock")

    ran = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "umask", ignore)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.setattr(main.KeeperSettings, "parse", ignore)
    monkeypatch.setattr(main, "Keeper", lambda _: SimpleNamespace(run=lambda: ran.append(True)))
    with contextlib.suppress(SystemExit):
        main.main()
    assert bool(ran) is runs
