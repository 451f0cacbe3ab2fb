"""Which job wrote what, in the folders for results that all jobs share.

Tune and Train name their folders themselves, so a job claims each with a file (job_site.py). Of any
other file we know only when it was written, which names a job if no other was running.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sshcluster.base import script_output

CLAIM = ".sshcluster-job-"  # and the job's id
_RAYS_MARK = ".validate_storage_marker"  # Tune and Train write it each time a run starts


@dataclass(frozen=True)
class Span:
    begun: float
    ended: float

    def __contains__(self, moment: float) -> bool:
        return self.begun <= moment <= self.ended

    def meets(self, other: "Span") -> bool:
        return self.begun <= other.ended and other.begun <= self.ended

    def on_clock(self, ahead: float) -> "Span":
        """By another node's clock. How far that is ahead is known to about a second."""
        return Span(self.begun + ahead - 1, self.ended + ahead + 2)


@dataclass
class Attribution:
    """Paths from the top of one folder for results."""

    own: list[PurePosixPath] = field(default_factory=list)
    unsure: list[PurePosixPath] = field(default_factory=list)
    runs: list[PurePosixPath] = field(default_factory=list)  # of Tune and Train, whoever's


@script_output.reading("results")
def read_spans(records: Iterable[tuple[str, str]]) -> dict[str, Span]:
    rows = (value.split(" ", 2) for key, value in records if key == "span")
    return {job: Span(float(begun), float(ended)) for begun, ended, job in rows}


@script_output.reading("results")
def read_files(records: Iterable[tuple[str, str]]) -> dict[str, dict[PurePosixPath, float]]:
    """For each folder for results, the files that job_outputs.sh lists, with their times."""
    tops: dict[str, dict[PurePosixPath, float]] = {}
    files: dict[PurePosixPath, float] = {}
    for key, value in records:
        if key == "top":
            files = tops.setdefault(value, {})
        elif key == "file":
            when, path = value.split(" ", 1)
            files[PurePosixPath(path)] = float(when)
    return tops


def claimed_by(job: str, files: Iterable[PurePosixPath]) -> set[PurePosixPath]:
    return {path.parent for path in files if path.name == CLAIM + job}


def attribute(
    job: str,
    spans: Mapping[str, Span],
    files: Mapping[PurePosixPath, float],
    claimed: Collection[PurePosixPath],
) -> Attribution:
    """`spans` has this job and the others. `claimed` is what it claims, here or on the head.

    `files` has the time of each claim, of each of Ray's marks, and of what was written meanwhile.
    """
    marks = {path: when for path, when in files.items() if _is_mark(path)}
    runs = {path.parent for path in marks if path.parent.parts}
    written: dict[PurePosixPath, list[float]] = defaultdict(list)
    for path, when in files.items():
        if when in spans[job]:
            run = next((folder for folder in path.parents if folder in runs), None)
            written[run or PurePosixPath(path.parts[0])].append(when)
    others = {name: span for name, span in spans.items() if name != job and span.meets(spans[job])}
    results = Attribution(runs=sorted(runs))
    for place in sorted({*written, *runs.intersection(claimed)}):
        if place in claimed:
            results.own.append(place)
        elif any(place / (CLAIM + name) in marks for name in others):
            continue
        elif _was_written_alone(written[place], others.values()) and not _is_strangers_run(
            place, marks, spans[job]
        ):
            results.own.append(place)
        else:
            results.unsure.append(place)
    return results


def _is_mark(path: PurePosixPath) -> bool:
    return path.name == _RAYS_MARK or path.name.startswith(CLAIM)


def _was_written_alone(times: Iterable[float], others: Collection[Span]) -> bool:
    return any(not any(when in span for span in others) for when in times)


def _is_strangers_run(
    place: PurePosixPath, marks: Mapping[PurePosixPath, float], span: Span
) -> bool:
    """One that no job claims and that began earlier, as from `exec` or a notebook."""
    has_claim = any(path.parent == place and path.name != _RAYS_MARK for path in marks)
    return not has_claim and marks.get(place / _RAYS_MARK, span.begun) < span.begun
