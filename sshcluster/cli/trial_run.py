"""`test`: its links and results, as a table or in JSON."""

from dataclasses import asdict

import click

from sshcluster.base.model import Outcome
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.tables import MANY_HOSTS
from sshcluster.commands.trial_run import Results, trial_run


def test_cluster(call: Invocation) -> Outcome:
    results = Results()
    report = call.run(lambda run: trial_run(run, results))
    if not call.as_json:
        slowest = sorted(results.links, key=lambda link: link.bytes_per_second)[:MANY_HOSTS]
        width = max(4, *(len(node.name) for node in report.nodes))
        lines = [f"{'FROM':{width}}  {'TO':{width}}   BANDWIDTH   LATENCY"] if slowest else []
        for link in slowest:
            figures = f"{link.bytes_per_second / 1e6:5.0f} MB/s  {link.latency * 1e3:5.1f} ms"
            lines.append(f"{link.source:{width}}  {link.target:{width}}  {figures}")
        if faster := len(results.links) - len(slowest):
            lines.append(f"{faster} faster links are left out; --json has them.")
        lines += (f"{name}: {result}" for name, result in results.tests.items())
        click.echo("\n".join([*lines, "\nEvery test passed."] if report.ok else lines))
    render.show_outcome(report, call.as_json, logs=call.log_folder, **asdict(results))
    return report.outcome
