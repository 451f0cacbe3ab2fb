"""One attempt at a job: reserve its nodes, put its files there, run it, and note how it ended.

Nothing is written until all ranks are ready. A job that fails before that is still waiting.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import subprocess
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Sequence

from sshcluster.features.jobs.dispatcher.disk import JobFolder
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.dispatcher.placement import Ask, LostError, RayAccess
from sshcluster.features.jobs.dispatcher.rank import REQUEST, SENT, JobRank
from sshcluster.features.jobs.dispatcher.ranks_output import RanksOutput
from sshcluster.features.jobs.history import JobRecord

_JOB_FILES = (SENT, ".sshcluster-variables", ".sshcluster-modules")
_GRACE_SECONDS = int(os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", "3"))


@dataclass(frozen=True)
class HeadFacts:
    ray: RayAccess
    jobs_folder: str  # with a ~, since each node has its own
    boot: str
    keeper: Callable[[], str]  # what marks the keeper that would run a lost job again
    is_ray_alive: Callable[[], bool]


@dataclass(frozen=True)
class _Rank:
    ask: Ask
    address: str
    host: str
    cards: Sequence[str]
    port: int
    has_files: bool


class _WithdrawnError(Exception):
    """The job goes back to waiting."""


class Attempt:
    def __init__(
        self, head: HeadFacts, record: JobRecord, needs: Needs, ahead: Sequence[Attempt]
    ) -> None:
        """It begins only after those `ahead`, which have their nodes and are being prepared."""
        self.needs = needs
        self.is_reserved = False
        self.has_begun = False
        self.is_unwanted = False  # it was stopped, or another job is now to go first
        self.was_lost_early = False
        self.is_quick_to_prepare = False
        self.settled = threading.Event()  # it has begun, or never will
        self._head = head
        self._record = record
        self._ahead = ahead
        self._folder = JobFolder(Path(os.path.expanduser(head.jobs_folder), record.id))
        self._group: Any = None

    def run(self, on_change: Callable[[], object]) -> None:
        try:
            request = json.loads((self._folder.path / REQUEST).read_bytes())
            self.is_quick_to_prepare = set(request["runtime_env"]) <= {"env_vars", "py_modules"}
            ranks = self._place(request, on_change)
            self._prepare(ranks)
            self._wait_for_turn()
            self._run(request, ranks)
        except _WithdrawnError:
            pass
        except LostError:
            self.was_lost_early = True
        except Exception as error:
            traceback.print_exc()
            with contextlib.suppress(OSError):
                self.refuse(str(error).strip() or type(error).__name__)
        finally:
            self.settled.set()
            if self._group:
                self._head.ray.release(self._group)

    def refuse(self, reason: str) -> None:
        counted = [] if self.has_begun else [("submitted", ""), ("keeper", self._head.keeper())]
        self._folder.note(*counted, ("refused", json.dumps(reason)))

    def _check(self) -> None:
        if not self.has_begun:
            if self.is_unwanted:
                raise _WithdrawnError
            if self._group and not self._head.ray.is_reserved(self._group):
                raise LostError

    def _place(self, request: dict[str, Any], on_change: Callable[[], object]) -> list[_Rank]:
        ray = self._head.ray
        runtime_env = request["runtime_env"]
        arguments = (self._record.id, f"{self._head.jobs_folder}/{self._record.id}")
        has_remote_modules = any("://" in each for each in runtime_env.get("py_modules", ()))
        if self.is_quick_to_prepare and not (self.needs or has_remote_modules):
            self.is_reserved = True
            asks = [(ray.own_address, _here(JobRank(*arguments)))]
        else:
            needs = self.needs or replace(self.needs, addresses=[ray.own_address])
            self._group = ray.reserve(needs, self._check)
            self.is_reserved = True
            on_change()
            actors_env = ray.actors_runtime_env(runtime_env, self._folder.path)
            asks = ray.start_ranks(self._group, actors_env, arguments, self._check)
        ranks = [_Rank(ask, address, **ask("describe")) for address, ask in asks]
        before = {each["address"]: number for number, each in enumerate(self._record.ranks)}
        return sorted(ranks, key=lambda rank: (before.get(rank.address, math.inf), rank.host))

    def _prepare(self, ranks: Sequence[_Rank]) -> None:
        source = _here(JobRank(self._record.id, str(self._folder.path)))
        for rank in ranks:
            if not rank.has_files:
                _copy(source, rank.ask, _JOB_FILES)
            rank.ask("make_work_folder", self._record.retries > 0)
        # Many scripts save on rank 0 alone, and then load that file on every rank.
        if self._record.attempts and len(ranks) > 1:
            saved = ranks[0].ask("work_files")
            for rank in ranks[1:]:
                _copy(ranks[0].ask, rank.ask, rank.ask("wanted_of", saved))

    def _wait_for_turn(self) -> None:
        for other in self._ahead:
            while not other.settled.wait(0.5):
                self._check()
            if other.was_lost_early:
                raise _WithdrawnError
        self._check()
        self._ahead = ()

    def _run(self, request: dict[str, Any], ranks: Sequence[_Rank]) -> None:
        folder = self._folder
        output = RanksOutput(folder.path / "output.log", len(ranks))
        # Others know a running job by this process, which ends with us or when we close its input.
        with subprocess.Popen(
            ["bash", "-c", "unset TMOUT; read", f"{folder.path}/"], stdin=subprocess.PIPE
        ) as sign:
            self._note_begin(sign.pid, ranks)
            if self._record.attempts:
                output.say(f"attempt {self._record.attempts + 1}")
            self.is_unwanted = folder.record().was_stopped
            ends: list[tuple[int, int | None]] = []  # ranks with their exit codes, in order
            with ThreadPoolExecutor(len(ranks)) as threads:
                runs = [
                    threads.submit(self._run_rank, request, ranks, number, output, ends)
                    for number in range(len(ranks))
                ]
            (folder.path / ".sshcluster-ended").touch()
            for each in runs:
                each.result()
            self._note_end(ranks, ends, output)

    def _note_begin(self, pid: int, ranks: Sequence[_Rank]) -> None:
        path = self._folder.path
        if not self._record.attempts:
            (path / REQUEST).touch()  # --fetch takes the job to begin at that file's time
        (path / ".sshcluster-ended").unlink(missing_ok=True)
        (path / "output.log").touch()
        (path / ".sshcluster-begun").write_text(f"{pid}\n")
        has_cards = "GPU" in self.needs.resources
        places = [
            {"host": each.host, "address": each.address, "cards": each.cards if has_cards else []}
            for each in ranks
        ]
        placed = {"ranks": places, "environment": os.environ.get("SSHCLUSTER_ENVIRONMENT")}
        self._folder.note(
            ("submitted", ""),
            ("keeper", self._head.keeper()),
            ("placed", json.dumps(placed)),
            ("begun", self._head.boot),
        )
        self.has_begun = True

    def _run_rank(
        self,
        request: dict[str, Any],
        ranks: Sequence[_Rank],
        number: int,
        output: RanksOutput,
        ends: list[tuple[int, int | None]],
    ) -> None:
        """Adds to `ends` if it ends by itself. The code is None where it was lost."""
        ask = ranks[number].ask
        log = "" if self._group else "output.log"
        code = None
        try:
            if self.is_unwanted:
                return
            ask("start", request, self._variables(ranks, number), log)
            self.settled.set()
            while code is None and not (self.is_unwanted or any(end != 0 for _, end in ends)):
                data, code = ask("read", output.length(number), 0.2)
                output.add(number, data)
            if code is not None:
                ends.append((number, code))
            ask("end", _GRACE_SECONDS)
            while data := ask("read", output.length(number), 0)[0]:
                output.add(number, data)
            if code:  # a host that shuts down ends the command a moment before it ends Ray
                time.sleep(0.3)
                ask("read", output.length(number), 0)
        except LostError:
            if code != 0:
                ends.append((number, None))
            time.sleep(1)  # its watchdog is freeing the cards
        except Exception:
            ends.append((number, 1))
            raise
        finally:
            output.add(number, b"")

    def _variables(self, ranks: Sequence[_Rank], number: int) -> dict[str, str | None]:
        """torchrun reads each of its options from a variable PET_OPTION."""
        resources = self.needs.resources
        processes = max(1, int(resources.get("GPU", 0)))
        told: dict[str, object] = {
            "RAY_ADDRESS": self._head.ray.gcs_address,
            "SSHCLUSTER_ATTEMPT": self._record.attempts + 1,
        }
        if cpus := int(resources.get("CPU", 0)):
            told["OMP_NUM_THREADS"] = max(1, cpus // processes)
        if "GPU" not in resources:  # Ray's releases differ in what such an actor sees
            heads = os.environ.get("CUDA_VISIBLE_DEVICES")
            told["CUDA_VISIBLE_DEVICES"] = "" if self.needs else heads
        if self.needs:
            meeting = {"MASTER_ADDR": ranks[0].address, "MASTER_PORT": ranks[0].port}
            options = {**meeting, "NNODES": len(ranks), "NODE_RANK": number}
            told.update(meeting, NODE_RANK=number, PET_NPROC_PER_NODE=processes)
            told.update({f"PET_{name}": value for name, value in options.items()})
        if len(ranks) > 1 and processes == 1:  # then the command needs no launcher
            told.update(RANK=number, WORLD_SIZE=len(ranks), LOCAL_RANK=0, LOCAL_WORLD_SIZE=1)
        return {name: None if value is None else str(value) for name, value in told.items()}

    def _note_end(
        self, ranks: Sequence[_Rank], ends: Sequence[tuple[int, int | None]], output: RanksOutput
    ) -> None:
        """A rank that fails may only have missed one that was lost. So a loss counts first."""
        failures = sorted((end for end in ends if end[1] != 0), key=lambda end: end[1] is not None)
        if not failures:
            if len(ends) == len(ranks):
                self._folder.note(("ended", 0))
            return
        if self.is_unwanted or not self._head.is_ray_alive():
            return
        number, code = failures[0]
        host = ranks[number].host
        if code is None:
            self._folder.note(("cause", json.dumps(f"Ray on {host} went away under it")))
        elif len(ranks) == 1:
            self._folder.note(("ended", code))
        else:
            cause = f"rank {number} on {host} failed first, with exit {code}"
            output.say("\n  | ".join([f"{cause}. Its last lines:", *output.last_lines(number)]))
            self._folder.note(("cause", json.dumps(cause)), ("ended", code))


def _here(rank: JobRank) -> Ask:
    return lambda method, *arguments: getattr(rank, method)(*arguments)


def _copy(source: Ask, target: Ask, names: Sequence[str]) -> None:
    source("pack", names)
    while chunk := source("take"):
        target("give", chunk)
    target("give", b"")
