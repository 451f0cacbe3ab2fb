"""A population-based sweep that saves checkpoints, and goes on where it was after a restart.

sshcluster submit sweep.py --fetch -- [STEPS]
"""

import os
import socket
import sys
import tempfile
import time
from pathlib import Path

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 20


def trial(config):
    step, weight = 0, 0.0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step, weight = map(float, Path(folder, "model.txt").read_text().split()[:2])
    while step < STEPS:
        time.sleep(1)  # your training goes here
        step, weight = step + 1, weight + config["rate"] * (1 - weight)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.txt").write_text(f"{step} {weight} {socket.gethostname()}")
            metrics = {"step": step, "loss": (1 - weight) ** 2}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "1"  # how often Tune notes which checkpoints there are
storage = os.environ["SSHCLUSTER_STORAGE"]
if tune.Tuner.can_restore(f"{storage}/sweep"):
    tuner = tune.Tuner.restore(f"{storage}/sweep", trial, resume_errored=True)
else:
    # Every three steps, the worst trial takes over the best one's checkpoint.
    scheduler = PopulationBasedTraining(
        perturbation_interval=3,
        time_attr="step",
        hyperparam_mutations={"rate": tune.uniform(0.001, 0.2)},
    )
    tuner = tune.Tuner(
        trial,
        param_space={"rate": tune.grid_search([0.001, 0.1])},
        tune_config=tune.TuneConfig(metric="loss", mode="min", scheduler=scheduler),
        run_config=tune.RunConfig(
            name="sweep", storage_path=storage, failure_config=tune.FailureConfig(max_failures=5)
        ),
    )
best = tuner.fit().get_best_result()
best.checkpoint.to_directory("best")
print(f"The best loss is {best.metrics['loss']:.4f}, after {best.metrics['step']:.0f} steps.")
