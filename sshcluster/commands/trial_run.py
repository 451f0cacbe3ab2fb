"""`test`: will training run on this cluster, and how fast are its links?"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sshcluster.base import quoting, script_output
from sshcluster.base.amounts import counted
from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding, Outcome
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.checks import network
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.facts.prover import PROCESS_NAME
from sshcluster.cluster.facts.raylet import beside_raylet
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.run import Run
from sshcluster.commands.status import prove_running
from sshcluster.features.storage import variables as storage
from sshcluster.features.trial_run import checks as training

_SCRIPTS = Scripts(__file__)
_ALL_PAIRS_UP_TO = 5  # the links take turns, so that one does not slow another
_LARGEST_OBJECT = 64 << 20
_NUMBERS = 4_000_000


@dataclass
class Results:
    links: list[training.LinkSpeed] = field(default_factory=list)
    tests: dict[str, str] = field(default_factory=dict)  # what has passed, or why it was left out


def trial_run(run: Run, results: Results) -> Outcome:
    outcome, proofs = prove_running(run)
    if run.head not in proofs:
        return outcome
    answers = on_one(run.head, "test", lambda: _drive(run, proofs), ONCE)
    failed = _interpret(answers, list(proofs), storage.PATH in proofs[run.head].variables, results)
    if "slow-link" not in run.spec.waived:
        run.reporter.note(*training.slow_links(results.links))
    return Outcome.FAILED if failed else outcome


def _drive(run: Run, proofs: Proofs) -> list[dict[str, Any]]:
    head = run.head
    limits = run.spec.timeouts
    answers: list[dict[str, Any]] = []
    in_ray = {each.node_id: each for each in run.observer.prover().nodes(with_use=True)}
    listed = [
        in_ray[seen.verdict.listed.node_id] for seen in proofs.values() if seen.verdict.listed
    ]
    gpus = [int(each.resources.get("GPU", 0) - (each.reserved("GPU") or 0)) for each in listed]
    for node, each, free in zip(proofs, listed, gpus, strict=True):
        if busy := int(each.resources.get("GPU", 0)) - free:
            node.warn(
                "gpus",
                f"it has {counted(busy, 'GPU')} in use, left out of the test",
                "Run it again later.",
            )
    pairs = network.pairs_to_try(range(len(listed)), _ALL_PAIRS_UP_TO)
    stores = (each.resources.get("object_store_memory", 0) for each in listed)
    plan = {
        "nodes": [each.node_id for each in listed],
        "pairs": pairs,
        "largest": int(min(_LARGEST_OBJECT, min(stores) / 4)),
        "folder": proofs[head].variables.get(storage.FOLDER, "~/ray_results"),
        "checkpoints": "storage" not in run.spec.waived,
        "gpus": gpus,
        "numbers": _NUMBERS,
        "patience": limits.join,
        "loading": limits.start,
    }
    raylet = proofs[head].raylets[0]
    words = [PROCESS_NAME, raylet.option("--gcs-address"), proofs[head].address, json.dumps(plan)]
    script = beside_raylet(raylet, _SCRIPTS, "trial_run.py", quoting.join(words))

    def hear(line: str) -> None:
        if answer := script_output.answer([line]):
            if answer["test"] not in {"end", *(each["test"] for each in answers)}:
                head.say(f"testing: {answer['test']}")
            answers.append(answer)

    # Each step has a deadline of its own. This one is for a driver that hangs.
    result = head.ray_shell().run(script, 5 * limits.start + limits.join * (5 + len(pairs)), hear)
    if {"test": "end"} not in answers:
        said = [line for line in result.lines if script_output.ANSWER not in line][-6:]
        raise HostError(
            "test", "the test's driver failed", "Run it again, or `sshcluster status`.", said
        )
    return answers


def _interpret(
    answers: Sequence[dict[str, Any]], nodes: Sequence[Node], has_storage: bool, results: Results
) -> list[Finding]:
    """Returns the failures, which it has reported."""
    failed: list[Finding] = []
    giver = ""
    saved = 0
    for answer in answers:
        test = answer["test"]
        giver = nodes[answer["giver"]].name if "giver" in answer else giver
        if answer.get("error"):
            node = nodes[answer["node"]]
            failed += node.check(
                [training.failure(test, node.name, answer["error"], giver, has_storage)]
            )
        elif "rate" in answer:
            taker = nodes[answer["taker"]].name
            results.links.append(
                training.LinkSpeed(giver, taker, answer["rate"], answer["latency"])
            )
        elif test == "checkpoint":
            results.tests[test] = (
                f"written on {(saved := saved + 1)} of {len(nodes)} nodes, and read on the head"
            )
        elif lacking := answer.get("lacking"):
            where = (
                ""
                if len(lacking) == len(nodes)
                else f" on {', '.join(nodes[n].name for n in lacking)}"
            )
            results.tests["gloo"] = f"left out, since torch is not installed{where}"
        elif test == "gpu":
            kinds = ", ".join(sorted(set(answer["names"])))
            results.tests[test] = (
                f"a sum came out right on {counted(len(answer['names']), 'GPU')} ({kinds})"
            )
        elif test == "mig":
            slices = counted(answer["slices"], "slice")
            results.tests[test] = f"{slices} left out of the all-reduce, since NCCL cannot use MIG"
        elif "ranks" in answer:
            ranks = counted(answer["ranks"], "rank")
            seconds = answer["seconds"]
            results.tests[test] = (
                f"an all-reduce of {4 * _NUMBERS / 1e6:.0f} MB over {ranks} took {seconds:.3f} s"
            )
    return failed
