"""Scanning, receiving and the channel between hosts, in one process."""

import os
import shutil
import socket
import ssl
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sshcluster.base.certificates import issue
from sshcluster.base.events import ignore
from sshcluster.content.meter import Meter
from sshcluster.content.peer import manifest, network, scan, wire
from sshcluster.content.peer.manifest import PIECE, ChangedError, Entry
from sshcluster.content.peer.places import BlobStore
from sshcluster.content.peer.receive import Receiver
from sshcluster.remote.file_filter import FileFilter

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def source(tmp_path):
    (top := tmp_path / "source").mkdir()
    return top


def scanned(top, *selection, on_progress=ignore, **how):
    folder = scan.ScannedFolder(bytes(top), bytes(top.parent / "index"), b"files", **how)
    return folder, folder.scan(scan.walk(bytes(top), *selection), on_progress)


def copy(top, *selection, spoil=lambda chunks: chunks):
    """Returns the copy, and the bytes that it took."""
    folder, tree = scanned(top, *selection)
    store, lengths = BlobStore(bytes(top.parent / "store")), []

    def ask(request):
        for chunk in spoil(network.answer(folder, request)):
            lengths.append(len(chunk))
            yield chunk

    with store.locked(ignore):
        receiver = Receiver(tree.root.encode(), store, store)
        receiver.fetch(ask)
        store.assemble(tree.root.encode(), b"me", [], receiver.entries(), b"")
    return top.parent / "store" / tree.root / "files", sum(lengths)


def listing(top):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {str(path.relative_to(top)): content(path) for path in top.rglob("*")}


names = st.binary(min_size=1, max_size=6).filter(
    lambda name: name not in (b".", b"..") and not {0, ord("/")} & set(name)
)


@with_fixtures
@given(
    st.dictionaries(names, st.binary(max_size=9) | st.dictionaries(names, st.binary()), min_size=1)
)
def test_any_names_and_contents_arrive(tmp_path_factory, files):
    (top := tmp_path_factory.mktemp("any") / "source").mkdir()
    for name, content in files.items():
        path = top / os.fsdecode(name)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.mkdir()
            for inner, data in content.items():
                (path / os.fsdecode(inner)).write_bytes(data)
    assert listing(copy(top)[0]) == listing(top)


@given(st.lists(st.tuples(st.sampled_from([b"d", b"m"]), st.binary())), st.integers(1, 9))
def test_frames_are_read_wherever_the_stream_is_cut(frames, step):
    stream = b"".join(wire.frame(*each) + wire.frame(wire.BEAT) for each in frames)
    parts = iter([stream[at : at + step] for at in range(0, len(stream), step)])
    assert list(wire.read_frames(partial(next, parts, None))) == frames


def test_links_are_followed_unless_they_lead_nowhere_or_around(source):
    (source.parent / "outside").mkdir()
    (source.parent / "outside/file").write_text("there")
    for name, target in {"out": "../outside", "gone": "nowhere", "around": ".."}.items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe")
    wanted = {"out": True, "out/file": b"there", "gone": "nowhere", "around": ".."}
    assert listing(copy(source)[0]) == wanted


@pytest.mark.parametrize(
    ("exclude", "include"),
    [(["*.tmp", "/b"], []), ([], ["*.png"]), (["c/"], ["a"]), (["x.png"], ["*.png", "b/"])],
)
def test_patterns_mean_what_they_do_for_rsync(source, exclude, include):
    for name in ("a/x.png", "a/b/y.tmp", "a/c/z.png", "b/w.txt", "c"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(name)
    patterns = FileFilter(exclude, includes=include)
    wanted = {name for name in patterns.walk(str(source)) if (source / name).is_file()}
    got = listing(copy(source, *patterns.expressions)[0])
    assert {name for name in got if got[name] is not True} == wanted != set()


def test_one_change_reads_and_sends_about_one_file(source):
    for number in range(6000):
        (source / f"{number}").write_bytes(b"%d" % number * 100)
    whole = copy(source)[1]
    read = []
    scanned(source, on_progress=lambda done, _: read.append(done))
    assert read == []
    (source / "1234-new").write_bytes(b"new")
    scanned(source, on_progress=lambda done, _: read.append(done))
    assert read == [3]
    arrived, length = copy(source)
    assert (length < 0.1 * whole, listing(arrived) == listing(source)) == (True, True)


def test_a_write_that_keeps_size_and_time_is_seen(source):
    (file := source / "a").write_text("one")
    before, first = file.stat(), scanned(source)[1]
    file.write_text("two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scanned(source)[1].root != first.root


def test_a_file_that_is_written_while_it_is_read_is_named(source):
    (source / "a").write_bytes(bytes(1_000_000))
    with pytest.raises(ChangedError, match="a"):
        scanned(source, on_progress=lambda *_: (source / "a").write_bytes(b"x" * 1_000_000))


def test_a_wrong_piece_is_caught_and_costs_only_the_rest(source):
    (source / "large").write_bytes(os.urandom(3 * PIECE + 5))
    given = []

    def spoil(chunks):
        for chunk in chunks:
            given.append(len(chunk))
            is_it = sum(given[:-1]) < 1.5 * PIECE <= sum(given)
            yield bytes(len(chunk)) if is_it else chunk

    with pytest.raises(ChangedError, match="files/large"):
        copy(source, spoil=spoil)
    assert sum(given) < 2.1 * PIECE
    assert [path.name for path in (source.parent / "store").glob("[!.]*")] == []
    arrived, length = copy(source)
    assert (length, listing(arrived) == listing(source)) == (2 * PIECE + 5, True)


def test_too_many_files_are_refused_before_any_is_read(source, monkeypatch):
    monkeypatch.setattr(scan, "MOST_FILES", 2500)
    for number in range(2501):
        (source / f"{number}").write_text("x")
    with pytest.raises(scan.TooManyFilesError):
        scanned(source, on_progress=lambda *_: pytest.fail("it has read a file"))


def test_an_estimate_leaves_the_index_alone(source, monkeypatch):
    monkeypatch.setattr(scan, "_ESTIMATE_BYTES", 10)
    (source / "a").write_bytes(bytes(100))
    estimate = scanned(source, scratch=bytes(source.parent / "scratch"))[1]
    assert not (source.parent / "index").exists()
    assert estimate[1:] == (100, 1)
    assert estimate.root != scanned(source)[1].root


def test_our_own_folders_may_not_lie_in_a_source(source):
    scan.require_outside(bytes(source), [bytes(source) + b"-2"])
    with pytest.raises(OSError, match="lies inside it"):
        scan.require_outside(bytes(source), [bytes(source / "store")])


def test_a_request_reaches_only_what_the_manifest_lists(source):
    (source / "a").write_text("text")
    folder, _ = scanned(source)
    with pytest.raises(ValueError, match="names no page"):
        list(network.answer(folder, b"list\n"))
    shutil.rmtree(source)
    with pytest.raises(ChangedError):
        list(folder.content(Entry(b"files/a", manifest.FILE, manifest.key_of(b"text")), 0))


def test_only_a_holder_of_the_credential_is_answered():
    port = network.BlobServer(lambda request: iter([request]), issue("ours"), []).port

    def ask(secret):
        return list(network.from_host(["127.0.0.1"], port, issue(secret), 5)(b"echo"))

    assert ask("ours") == [b"echo"]
    with pytest.raises(wire.UpstreamError):
        ask("another cluster's")
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

    def ask_without_certificate():
        with trusting.wrap_socket(socket.create_connection(("127.0.0.1", port), 5)) as connection:
            connection.sendall(wire.frame(wire.REQUEST, b"echo"))
            connection.recv(100)

    with pytest.raises((ssl.SSLError, ConnectionError)):
        ask_without_certificate()


def test_progress_tells_the_rate_and_the_time_left(monkeypatch):
    clock, lines = iter([0, 1, 4]), []
    with monkeypatch.context() as patch:
        patch.setattr("time.monotonic", lambda: next(clock))
        meter = Meter(lines.append, "getting it")
        meter.show(10_000_000, 2_000_000_000)
        meter.show(40_000_000, 2_000_000_000)
    assert lines == ["getting it: 2% of 2.0 GB, 10 MB/s, 0:03:16 left"]
