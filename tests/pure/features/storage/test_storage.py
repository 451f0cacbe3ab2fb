"""The storage's real client against its real server, on the loopback address."""

import contextlib
import http.client
import logging
import os
import re
import secrets
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from sshcluster.base.certificates import issue
from sshcluster.features.storage.client import _client_files
from sshcluster.features.storage.set_up import SERVED
from sshcluster.features.tls.authority import files_of
from tests import node_scripts
from tests.lab.hosts import CACHE, poll

fsspec = pytest.importorskip("fsspec")
abstract = pytest.importorskip("fsspec.tests.abstract")
arrow_fs = pytest.importorskip("pyarrow.fs")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """The folder that a node has on its PYTHONPATH."""
    client = tmp_path_factory.mktemp("client")
    for name, content in _client_files():
        (client / name).parent.mkdir(parents=True, exist_ok=True)
        (client / name).write_bytes(content)
    return client


@contextlib.contextmanager
def serving(folder, client, python=sys.executable):
    """Yields the variables that Ray would have."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, text in files_of(issue("secret", "head", ["127.0.0.1"])).items():
        (client / name).write_text(text)
    variables = {
        "SSHCLUSTER_TLS": str(client),
        "SSHCLUSTER_STORAGE": SERVED,
        "SSHCLUSTER_STORAGE_FOLDER": str(folder),
        "SSHCLUSTER_STORAGE_URL": f"https://127.0.0.1:{port}",
        "SSHCLUSTER_STORAGE_SECRET": secrets.token_hex(),
    }
    command = [python, node_scripts.path("storage_server.py"), "server", client]
    with subprocess.Popen(command, env=os.environ | variables) as server:
        try:
            poll(lambda: is_listening(port), "the server")
            yield variables
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def served(client, tmp_path_factory):
    """The folder on the head. This process is a node that uses it."""
    served = tmp_path_factory.mktemp("served")
    with serving(served, client) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(sys, "path", [*sys.path, str(client)])
        fsspec.register_implementation("sshcluster", "sshcluster_storage.Storage", clobber=True)
        yield served


@pytest.fixture
def folder(served):
    folder = served / secrets.token_hex(4)
    folder.mkdir()
    return folder


@pytest.fixture
def top(folder):
    return f"storage/{folder.name}"


@pytest.fixture
def arrow(served):
    return arrow_fs.FileSystem.from_uri(SERVED)[0]


@pytest.fixture
def spec(served):
    return fsspec.filesystem("sshcluster")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def save(arrow, path, data):
    with arrow.open_output_stream(path) as stream:
        stream.write(data)


def run_on_node(script, client, cwd, variables=()):
    env = os.environ | {"PYTHONPATH": str(client)} | dict(variables)
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


class TestFsspecsOwnSuite(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    test_copy_glob_edge_cases = pytest.mark.long(
        abstract.AbstractCopyTests.test_copy_glob_edge_cases
    )
    test_get_glob_edge_cases = pytest.mark.long(abstract.AbstractGetTests.test_get_glob_edge_cases)
    test_put_glob_edge_cases = pytest.mark.long(abstract.AbstractPutTests.test_put_glob_edge_cases)

    @pytest.fixture
    def fs(self, spec):
        return spec

    @pytest.fixture
    def fs_path(self, top):
        return top


# Every test that pyarrow runs on each of its file systems, with ours as the only one.
PYARROWS_SUITE = """
import inspect, os, pickle, pytest, pyarrow.fs
from pyarrow.tests import test_fs
from pyarrow.tests.test_fs import allow_append_to_file, allow_move_dir, fs, pathfn
from pyarrow.tests.test_fs import pickle_with_and_without_subtree_filesystem

for name, test in vars(test_fs).items():
    if name.startswith("test_") and "fs" in inspect.signature(test).parameters:
        globals()[name] = test
del test

@pytest.fixture
def pickle_module():
    return pickle

@pytest.fixture
def filesystem_config():
    fs, top = pyarrow.fs.FileSystem.from_uri(os.environ["SSHCLUSTER_STORAGE"])
    fs.create_dir(top := f"{top}/{os.urandom(4).hex()}")
    return dict(fs=fs, pathfn=f"{top}/".__add__, allow_move_dir=True, allow_append_to_file=True)
"""


def test_pyarrows_own_suite(served, client, tmp_path):
    """It has a pytest of its own, since ours refuses pyarrow's markers."""
    (tmp_path / "test_it.py").write_text(PYARROWS_SUITE)
    script = "import pytest; raise SystemExit(pytest.main(['-q', '--tb=short', '-Wignore']))"
    run = run_on_node(script, client, tmp_path)
    assert run.returncode == 0, run.stdout
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 30


OPENERS = {
    "pyarrow": lambda arrow, spec, path: arrow.open_output_stream(path),
    "buffered": lambda arrow, spec, path: arrow.open_output_stream(path, buffer_size=64),
    "compressed": lambda arrow, spec, path: arrow.open_output_stream(path, compression="gzip"),
    "appending": lambda arrow, spec, path: arrow.open_append_stream(path),
    "fsspec": lambda arrow, spec, path: spec.open(path, "wb"),
    "fsspec.open": lambda arrow, spec, path: fsspec.open(f"sshcluster://{path}", "wb"),
    "text": lambda arrow, spec, path: spec.open(path, "w"),
}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("opener", OPENERS)
def test_an_exception_in_a_with_block_keeps_the_good_file(
    arrow, spec, folder, top, caplog, opener, error
):
    (folder / "model").write_bytes(b"good")

    def fail_halfway():
        with OPENERS[opener](arrow, spec, f"{top}/model") as stream:
            stream.write("half" if opener == "text" else b"half")
            raise error

    with pytest.raises(error):
        fail_halfway()
    assert contents(folder) == {"model": b"good"}
    assert f"{top}/model was not saved" in caplog.text


def test_what_a_script_saves_while_it_handles_an_exception_is_kept(arrow, folder, top):
    log = arrow.open_output_stream(f"{top}/log")
    log.write(b"so far")
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(save, arrow, f"{top}/on-the-way-out", b"1")
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        save(arrow, f"{top}/rescued", b"2")
        log.close()
    assert contents(folder) == {"log": b"so far", "on-the-way-out": b"1", "rescued": b"2"}


NAMES = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=12)
AWKWARD = st.lists(st.sampled_from([*"%#?;*[]+& \\\n:.a", "%20", "%2F"]), min_size=1, max_size=6)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given((NAMES | AWKWARD.map("".join)).filter(lambda name: name not in (".", "..", "a b")))
@example("a%20b")
@example("a b#1")
@example("a b?")
@example("a b;c")
@example("a?b")
@example("[a] b")
@example("a b ")
@example("\b")
def test_a_name_means_that_file_and_no_other(arrow, folder, top, name):
    shutil.rmtree(folder)
    (folder / "in").mkdir(parents=True)
    (folder / "in/a b").write_bytes(b"other")
    (folder / "a b").write_bytes(b"other")
    others = contents(folder)

    save(arrow, f"{top}/in/{name}", b"mine")
    assert contents(folder) == others | {f"in/{name}": b"mine"}
    assert arrow.open_input_file(f"{top}/in/{name}").read_at(3, 1) == b"ine"
    arrow.create_dir(inner := f"{top}/folders/{name}")
    arrow.copy_file(f"{top}/in/{name}", f"{inner}/{name}")
    listed = arrow.get_file_info(arrow_fs.FileSelector(f"{top}/folders", recursive=True))
    assert [each.path for each in listed] == [inner, f"{inner}/{name}"]
    arrow.delete_file(f"{top}/in/{name}")
    arrow.move(f"{inner}/{name}", f"{top}/in/{name}")
    arrow.delete_dir(inner)
    assert contents(folder) == others | {f"in/{name}": b"mine"}


def test_a_move_or_a_copy_replaces_a_file(arrow, folder, top):
    for version in (b"1", b"2"):
        save(arrow, f"{top}/draft", version)
        arrow.copy_file(f"{top}/draft", f"{top}/copy")
        arrow.move(f"{top}/draft", f"{top}/model")
        assert contents(folder) == {"copy": version, "model": version}
    arrow.move(f"{top}/model", f"{top}/./model")
    assert contents(folder) == {"copy": b"2", "model": b"2"}


def test_a_folder_with_files_is_not_replaced_or_deleted_by_accident(arrow, folder, top):
    for name in ("old", "new"):
        arrow.create_dir(f"{top}/{name}")
        save(arrow, f"{top}/{name}/{name}", b"1")
    with pytest.raises(OSError, match="not empty"):
        arrow.move(f"{top}/new", f"{top}/old")
    with pytest.raises(IsADirectoryError):
        arrow.delete_file(f"{top}/old")
    assert contents(folder) == {"old/old": b"1", "new/new": b"1"}


def test_nothing_is_moved_or_copied_out_of_the_folder(spec, folder, top, tmp_path):
    (folder / "model").write_bytes(b"1")
    (folder / "link").symlink_to(tmp_path)
    for method in ("COPY", "MOVE"):
        with pytest.raises(PermissionError):
            spec._transfer(method, f"{top}/model", f"{top}/link/model")
    assert contents(tmp_path) == {}


def test_the_storage_can_be_written_after_all_of_it_was_deleted(arrow, served, folder):
    arrow.delete_dir("storage")
    save(arrow, "storage/again", b"1")
    assert os.listdir(served) == ["again"]


def test_nodes_make_one_folder_and_append_to_one_file_at_once(arrow, folder, top):
    def log(rank):
        arrow.create_dir(f"{top}/a/b/c")
        with arrow.open_append_stream(f"{top}/a/b/c/log") as stream:
            stream.write(b"%d\n" % rank)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(log, range(16)))
    assert sorted(map(int, (folder / "a/b/c/log").read_bytes().split())) == list(range(16))


def test_an_empty_file_is_read_and_one_that_is_arriving_is_not_listed(arrow, spec, folder, top):
    (folder / "empty").touch()
    (folder / ".sshcluster-part-abc").touch()
    assert arrow.open_input_file(f"{top}/empty").size() == 0
    assert spec.ls(top, detail=False) == [f"{top}/empty"]


def test_a_refusal_is_not_taken_for_a_missing_file(spec, top, monkeypatch):
    monkeypatch.setenv("SSHCLUSTER_STORAGE_SECRET", "outdated")
    with pytest.raises(OSError, match="Unauthorized"):
        type(spec)(skip_instance_cache=True).exists(top)


def test_a_folder_that_is_a_link_is_served_to_pyarrow_and_fsspec(client, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    script = """
import os, fsspec, pyarrow.fs
fs, top = pyarrow.fs.FileSystem.from_uri(os.environ["SSHCLUSTER_STORAGE"])
fs.create_dir(top)
fs.create_dir(top + "/run")
with fsspec.open(os.environ["SSHCLUSTER_STORAGE"] + "/run/model.pt", "wb") as file:
    file.write(b"1")
"""
    with serving(tmp_path / "link", client) as variables:
        assert run_on_node(script, client, tmp_path, variables).stderr == ""
    assert contents(tmp_path / "disk") == {"run/model.pt": b"1"}


@pytest.mark.parametrize(
    "writing",
    [
        "os.makedirs(top, exist_ok=True); open(top + '/model.pt', 'w')",
        "open(os.path.join(top, 'model.pt'), 'wb')",
        "pathlib.Path(top, 'run').resolve().mkdir(parents=True)",
        "shutil.copytree(sys.path[1], top + '/copy')",
    ],
)
def test_writing_to_the_uri_as_a_path_fails_with_the_right_way(served, client, tmp_path, writing):
    script = f"import os, pathlib, shutil, sys; top = os.environ['SSHCLUSTER_STORAGE']; {writing}"
    run = run_on_node(script, client, tmp_path)
    assert run.returncode == 1
    assert 'Write with fsspec.open(path, "wb")' in run.stderr
    assert os.listdir(tmp_path) == []


def test_the_users_own_sitecustomize_still_runs(served, client, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    variables = {"PYTHONPATH": f"{client}:{tmp_path}"}
    assert run_on_node("open('plain', 'w')", client, tmp_path, variables).stdout == "theirs\n"


@pytest.mark.long
def test_a_reader_that_is_killed_breaks_no_other_connection(client, tmp_path):
    """It takes an environment's Python: Debian's has an older OpenSSL, which hides the fault."""
    (tmp_path / "large").write_bytes(bytes(50_000_000))
    with serving(tmp_path, client, CACHE / "python312/bin/python") as variables:
        context = ssl.create_default_context(cafile=client / "authority.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(client / "certificate.pem", client / "key.pem")
        login = {"Authorization": f"Bearer {variables['SSHCLUSTER_STORAGE_SECRET']}"}
        address = variables["SSHCLUSTER_STORAGE_URL"].removeprefix("https://")

        def reader(path):
            connection = http.client.HTTPSConnection(address, context=context)
            connection.request("GET", f"/storage/{path}", headers=login)
            return connection, connection.getresponse()

        healthy, answer = reader("missing")
        answer.read()
        for _ in range(5):
            killed, answer = reader("large")
            killed.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            answer.close()
            killed.close()

        def late_body():
            time.sleep(0.02)  # only a read that has to wait goes wrong
            yield b"x"

        for _ in range(50):  # the server's threads take turns
            healthy.request("PUT", "/storage/small", late_body(), login | {"Content-Length": "1"})
            with healthy.getresponse() as answer:
                assert (answer.status, answer.read()) == (201, b"")


def test_a_script_that_logs_sees_none_of_our_requests(arrow, top, caplog):
    with caplog.at_level("INFO"):
        save(arrow, f"{top}/model", b"weights")
        logging.getLogger("httpx").info("GET https://example.org/")
    assert caplog.messages == ["GET https://example.org/"]


# The garbage collector may run at any moment. Here it does while the connections are looked over.
FORGETS_A_FILE = """
import faulthandler, gc, os, fsspec
faulthandler.dump_traceback_later(60, exit=True)
storage, top = fsspec.url_to_fs(os.environ["SSHCLUSTER_STORAGE"] + "/" + os.environ["FOLDER"])
import httpcore
gc.disable()
forgotten = [storage.open(top + "/large")]
forgotten[0].read(1)
forgotten.append(forgotten)
storage.ls(top)
del forgotten
is_closed = httpcore.HTTPConnection.is_closed
httpcore.HTTPConnection.is_closed = lambda self: (gc.collect(), is_closed(self))[1]
print(len(storage.ls(top)))
"""


def test_a_file_that_was_never_closed_hangs_no_later_request(folder, client, tmp_path):
    (folder / "large").write_bytes(bytes(20_000_000))
    done = run_on_node(FORGETS_A_FILE, client, tmp_path, {"FOLDER": folder.name})
    assert (done.stdout, done.stderr) == ("1\n", "")
