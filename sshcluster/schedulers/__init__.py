"""SLURM and Grid Engine as sources of nodes, and of a way to run on them."""

from sshcluster.schedulers.base import Scheduler
from sshcluster.schedulers.grid_engine import GridEngine
from sshcluster.schedulers.slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "sge": GridEngine()}
