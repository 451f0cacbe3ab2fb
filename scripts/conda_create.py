"""conda_create.py PREFIX CACHE SPEC...: makes a conda environment on a machine without conda."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(prefix, cache, *specs):
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=False)


asyncio.run(create(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash a Python that shuts down in the usual way
