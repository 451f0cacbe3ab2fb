"""SLURM and Grid Engine as sources of nodes, and of a way to run on them."""

from sshcluster.cluster.schedulers.base import Scheduler
from sshcluster.cluster.schedulers.grid_engine import GridEngine
from sshcluster.cluster.schedulers.slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "sge": GridEngine()}
