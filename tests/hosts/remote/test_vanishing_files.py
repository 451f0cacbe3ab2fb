"""A file that goes between being listed and being copied, as an editor's swap file does."""

import shutil
from types import SimpleNamespace

import paramiko
import pytest

from sshcluster.base.errors import HostError
from sshcluster.cluster.reconcile import provision
from sshcluster.features.jobs.project.files import find_project
from sshcluster.remote.file_filter import FileFilter
from sshcluster.remote.process import LocalLink, ProcessPipe
from sshcluster.remote.shell import Shell
from sshcluster.remote.transfer import Transfer


class WithSftp(LocalLink):
    def spawn_sftp(self):
        return ProcessPipe(["/usr/lib/openssh/sftp-server"])


@pytest.fixture
def source(tmp_path):
    for name in ("a.py", "b.swp", "c/d", "e"):
        (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "source"


@pytest.fixture
def shell(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)  # no rsync here, so SFTP it is
    shell = Shell(WithSftp, 60, 60)
    yield shell
    shell.close()


def vanish(source):
    (source / "b.swp").unlink(missing_ok=True)
    shutil.rmtree(source / "c", ignore_errors=True)


def files(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_project_goes_without_it_but_not_without_its_script(source, tmp_path):
    project = find_project(str(source / "a.py"), None)
    vanish(source)
    project.copy_to(tmp_path / "copy", "sums")
    assert sorted(files(tmp_path / "copy")) == ["a.py", "e", "sums"]
    (source / "a.py").unlink()
    with pytest.raises(HostError, match=r"a\.py could not be packed"):
        project.copy_to(tmp_path / "other", "sums")


def test_the_digest_of_the_mounts_is_that_of_what_is_left(source, monkeypatch):
    spec = SimpleNamespace(
        nodes=[SimpleNamespace(setup=["true"])],
        mounts=[SimpleNamespace(source=str(source), target="there")],
    )
    real = provision._fingerprint

    def late(path):
        if path.endswith(("b.swp", "/c")):
            vanish(source)
            raise FileNotFoundError(path)
        return real(path)

    monkeypatch.setattr(provision, "_filter", lambda _: FileFilter())
    monkeypatch.setattr(provision, "_fingerprint", late)
    assert provision._files_digest(spec) == provision._files_digest(spec)


def test_an_upload_passes_over_it(source, tmp_path, shell):
    Transfer(shell, FileFilter(), 60, lambda _: vanish(source)).send(str(source), f"{tmp_path}/to")
    assert files(tmp_path / "to") == {"a.py": "a.py", "e": "e"}


def test_a_download_passes_over_it_and_keeps_our_copy(source, tmp_path, shell, monkeypatch):
    real = paramiko.SFTPClient.listdir_attr

    def list_then_lose(*arguments):
        listed = real(*arguments)
        vanish(source)
        return listed

    monkeypatch.setattr(paramiko.SFTPClient, "listdir_attr", list_then_lose)
    (tmp_path / "to").mkdir()
    (tmp_path / "to/b.swp").write_text("ours")
    assert Transfer(shell, FileFilter(), 60, print).fetch(str(source), f"{tmp_path}/to")
    assert files(tmp_path / "to") == {"a.py": "a.py", "b.swp": "ours", "e": "e"}
