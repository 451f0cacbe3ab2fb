"""Which cards are free, by the real scripts and a stand-in for nvidia-smi."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.base.amounts import duration_of
from sshcluster.base.model import WatchPolicy
from sshcluster.features.gpus import checks
from sshcluster.features.gpus.cards import (
    HIDDEN_PROCESS,
    START_HOOK,
    Card,
    DriverError,
    chosen_by_us,
    free_ones,
    given_to_ray,
    read_cards,
)
from sshcluster.features.gpus.follow import CardChanges
from sshcluster.remote.process import LocalLink
from sshcluster.remote.shell import Shell
from tests.lab.gpus import Cards, uuid


@pytest.fixture
def cards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/cards:{os.environ['PATH']}")
    monkeypatch.setattr("sshcluster.remote.process._LOGIN_PATH", os.environ["PATH"])
    return Cards(tmp_path / "cards")


@pytest.fixture
def stranger():
    """The pid of another user's process."""
    if os.getuid():
        yield 1
        return
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user="nobody", cwd="/") as process:
        yield process.pid


def look():
    return read_cards(Shell(LocalLink, 30, 30))


def chosen():
    """What the start hook sets."""
    script = f"SSHCLUSTER_GPUS=free\n{START_HOOK}\nenv -0"
    said = subprocess.check_output(["bash", "-uc", script], text=True)
    return dict(each.partition("=")[::2] for each in said.split("\0"))


def test_only_another_users_computing_takes_a_card(cards, stranger):
    cards.use(0, os.getpid())
    cards.use(1, stranger, mib=300)
    cards.use(2, stranger, mib=400, program="/usr/libexec/gnome-remote-desktop-daemon")
    assert free_ones(found := look()) == {uuid(0), uuid(2)}
    assert found[1].strangers[0].endswith(f"'s python3 (pid {stranger})")
    assert chosen()["CUDA_VISIBLE_DEVICES"] == f"{uuid(0)},{uuid(2)}"
    assert chosen_by_us(chosen()) == {uuid(0), uuid(2)}


def test_with_all_cards_free_cuda_is_told_nothing(cards):
    assert "CUDA_VISIBLE_DEVICES" not in chosen()
    assert len(chosen_by_us(chosen())) == 3
    assert chosen_by_us(chosen() | {"CUDA_VISIBLE_DEVICES": "0"}) is None


@pytest.mark.parametrize(
    ("display", "mib", "is_taken"),
    [
        ("Disabled", 600, False),
        ("Disabled", 1500, True),
        ("Enabled", 1500, False),
        ("Enabled", 9000, True),
    ],
)
def test_memory_that_nothing_accounts_for_is_a_hidden_process(cards, display, mib, is_taken):
    cards.set(display=display, idle_mib=mib, count=1)
    assert look()[0].strangers == [HIDDEN_PROCESS] * is_taken
    assert chosen().get("CUDA_VISIBLE_DEVICES") == ("" if is_taken else None)


def test_a_programs_name_stays_text(cards, stranger, tmp_path):
    cards.use(0, stranger, program=f"a, $(touch {tmp_path}/ran) [*]")
    assert look()[0].is_taken
    assert not (tmp_path / "ran").exists()


def test_an_old_driver_does_not_tell_the_capability(cards):
    cards.set(driver="470.256.02", model="Tesla K80")
    assert [(c.model, c.driver, c.capability) for c in look()] == [("Tesla K80", 470, None)] * 3


def test_a_driver_that_fails_gives_ray_no_card(cards):
    cards.set("echo 'Unable to determine the device handle for GPU0, Unknown Error'; exit 15")
    with pytest.raises(DriverError, match="Unable to determine"):
        look()
    assert chosen()["RAY_OVERRIDE_RESOURCES"] == '{"GPU": 0}'
    cards.set("echo No devices were found; exit 6")
    assert look() == []


def card(index, capability=8.6, load=0):
    return Card(uuid(index), index, "", 570, capability, load=load)


@pytest.mark.parametrize(
    ("variables", "count", "indexes"),
    [
        ({}, None, [1, 2, 0]),
        ({}, 1, [1]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, None, [1]),
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, None, [0]),
        ({"CUDA_VISIBLE_DEVICES": f"{uuid(2)[:12]}, {uuid(0)}"}, 2, [2, 0]),
        ({"CUDA_VISIBLE_DEVICES": ""}, None, []),
    ],
)
def test_cudas_names_for_cards(variables, count, indexes):
    found = given_to_ray([card(0, 3.5), card(1), card(2)], variables, count)
    assert [each.index for each in found] == indexes


def test_a_card_is_idle_only_if_every_look_says_so():
    looks = [[card(0), card(1), card(2)], [card(0, load=60), card(1), card(2)]]
    assert [checks.idle_count(reserved, looks) for reserved in (0, 0.5, 1, 2, 9)] == [0, 0, 0, 1, 2]


def restarts_in_a_day(is_free_at):
    changes = CardChanges(WatchPolicy())
    in_ray = {"a"}
    times = []
    for now in range(0, 86400, int(changes.look_seconds)):
        free = {"a", "b"} if is_free_at(now) else {"a"}
        if changes.is_due(in_ray, free, now):
            changes.budget.spend(now)
            in_ray = free
            times.append(now)
    return times


def test_a_card_that_flaps_causes_no_storm():
    assert restarts_in_a_day(lambda now: now >= 300) == [360]
    assert restarts_in_a_day(lambda now: now // 45 % 2) == []
    assert 0 < len(restarts_in_a_day(lambda now: now // 90 % 2)) <= 8 * 24


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1.5 Hours", 5400), ("1d12h", 129600), (" 1h 30min ", 5400), ("90s", 90)]
    + [(text, None) for text in ("2", "", "-1h", "2h30", "1:30", "2 weeks", "500ms", "1month")],
)
def test_a_time_needs_its_unit(text, seconds):
    assert duration_of(text) == seconds


@given(st.lists(st.integers(0, 999), min_size=4, max_size=4), st.sampled_from(["", " "]))
def test_the_parts_of_a_time_add_up(numbers, blank):
    text = blank.join(f"{n}{blank}{unit}" for n, unit in zip(numbers, "dhms", strict=True))
    days, hours, minutes, seconds = numbers
    assert duration_of(text) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds
