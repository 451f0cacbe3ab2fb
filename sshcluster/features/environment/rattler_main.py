"""Solves or installs conda packages. A request comes on stdin, and the answer goes to stdout.

It is a process of its own, since rattler takes proxies and certificates from the environment.
"""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError


async def solve(
    cache: str,
    subdir: Any,
    channels: dict[str, str],
    specs: list[str],
    virtual: dict[str, list[str]] | None = None,
    preferences: Sequence[list[str]] = ([],),
) -> list[dict[str, Any]]:
    """The first solution that meets one of the preferences. `virtual` describes the machine."""
    sources = {name: rattler.Channel(url) for name, url in channels.items()}
    gateway = rattler.Gateway(Path(cache, "index"), client=rattler.Client.default_client())
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
        )
        for name, (version, build) in (virtual or {}).items()
    ]
    # As plain text they would be held to a stricter syntax than conda's own.
    wanted = [rattler.MatchSpec(spec) for spec in specs]
    for constraints in preferences:
        try:
            records = await rattler.solve(
                list(sources.values()),
                wanted,
                gateway,
                [subdir or rattler.Subdir.current(), "noarch"],
                virtual_packages=system or rattler.VirtualPackage.detect(),
                constraints=constraints,
                channel_priority=rattler.ChannelPriority.Flexible,
            )
            break
        except SolverError:
            if constraints is preferences[-1]:
                raise
    names = {source.base_url.rpartition("@")[2]: name for name, source in sources.items()}
    kept = ("name", "version", "build", "subdir", "noarch", "fn", "sha256")
    return [
        {key: fields.get(key) for key in kept}
        | {"channel": names[fields["channel"].rpartition("@")[2]]}
        for fields in sorted((json.loads(r.to_json()) for r in records), key=lambda r: r["name"])
    ]


async def install(
    cache: str,
    subdir: Any,
    channels: dict[str, str],
    records: list[dict[str, Any]],
    to: str,
    prefix: str,
) -> None:
    def record(fields: dict[str, Any]) -> rattler.RepoDataRecord:
        package = rattler.PackageRecord(
            fields["name"],
            fields["version"],
            rattler.BuildString(fields["build"]),
            0,
            fields["subdir"],
            noarch=fields.get("noarch"),
            sha256=bytes.fromhex(fields["sha256"]),
        )
        base = rattler.Channel(channels[fields["channel"]]).base_url
        url = f"{base}{fields['subdir']}/{fields['fn']}"
        return rattler.RepoDataRecord(package, fields["fn"], url, base)

    await rattler.install(
        list(map(record, records)),
        to,
        Path(cache, "packages"),
        platform=rattler.Subdir(subdir) if subdir else rattler.Subdir.current(),
        execute_link_scripts=False,
        show_progress=False,
        client=rattler.Client.default_client(),
        alternative_target_prefix=prefix,
    )


if __name__ == "__main__":
    work: Any = {"solve": solve, "install": install}[sys.argv[1]]
    status = 0
    stream = sys.stdout
    try:
        answer = json.dumps(asyncio.run(work(**json.load(sys.stdin))))
    except Exception as error:
        status = 1
        stream = sys.stderr
        answer = f"{type(error).__name__}: {error}"
    stream.write(answer)
    stream.flush()
    os._exit(status)  # rattler's threads can crash a Python that shuts down in the usual way
