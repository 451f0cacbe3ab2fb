"""The list of jobs, and one job's record."""

import time
from collections.abc import Iterator, Sequence

from sshcluster.cli.render import printable
from sshcluster.cli.tables import aligned, duration
from sshcluster.config.hosts import host_list
from sshcluster.features.jobs.book import JobState

_COLUMNS = ["JOB", "STATUS", "EXIT", "ATTEMPTS", "STARTED", "TIME", "WHERE", "COMMIT", "COMMAND"]


def job_table(listed: Sequence[JobState]) -> str:
    rows = [
        [
            job.id,
            job.status.lower(),
            "-" if job.exit_code is None else str(job.exit_code),
            str(job.attempts),
            _when(job.begun or job.started) if job.attempts else "-",
            _time_taken(job),
            f"#{job.place}, for {job.waits_for}" if job.waits_for else _where(job),
            f"{job.commit[:7]}{'+' * job.has_changes}" if job.commit else "-",
            " ".join(job.command.split())[:80],
        ]
        for job in listed
    ]
    is_unclear = (job.status == "LOST" or job.errored_trials or _was_refused(job) for job in listed)
    notes = (
        f"{job.id} {job.summary}" for job, needed in zip(listed, is_unclear, strict=True) if needed
    )
    return printable("\n".join([aligned([_COLUMNS, *rows]), *notes]))


def record_lines(job: JobState) -> Iterator[str]:
    fields = {
        "id": job.id,
        "name": job.name,
        "status": job.summary if job.is_over else job.status.lower(),
        "waits for": job.waits_for and f"{job.waits_for}, as number {job.place}",
        "project": job.project,
        "command": job.command,
        "commit": job.commit and job.commit + ", with the changes below" * job.has_changes,
        "environment": job.environment,
        "hosts": ", ".join(map(_host_with_cards, job.hosts, job.cards)),
        "attempts": job.attempts,
        "submitted": _when(job.started, "%Y-%m-%d %H:%M:%S"),
        "begun": job.begun and _when(job.begun, "%Y-%m-%d %H:%M:%S"),
        "ended": job.ended and _when(job.ended, "%Y-%m-%d %H:%M:%S"),
    }
    return (printable(f"{name + ':':13}{value}") for name, value in fields.items() if value)


def _was_refused(job: JobState) -> bool:
    return job.status == "FAILED" and job.exit_code is None and job.name is not None


def _when(moment: float, form: str = "%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(moment))


def _time_taken(job: JobState) -> str:
    end = time.time() if job.status == "RUNNING" else job.ended
    return duration(max(0, end - job.begun)) if job.begun and end else "-"


def _where(job: JobState) -> str:
    if len(job.hosts) == 1 and (cards := job.cards[0]):
        return f"{job.hosts[0]}:{','.join(card[:12] for card in cards)}"
    return host_list(job.hosts, 3) if job.hosts else "-"


def _host_with_cards(host: str, cards: Sequence[str]) -> str:
    names = (f"GPU {card}" if card.isdecimal() else card for card in cards)  # or a UUID
    return f"{host} ({', '.join(names)})" if cards else host
