"""Fits y = 3x + 1 with PyTorch on two nodes.

sshcluster submit train.py --fetch
"""

import os
import socket
import tempfile

import ray.train.torch
import torch
from ray import train

USE_GPU = False


def loop():
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    print(f"rank {train.get_context().get_world_rank()} runs on {socket.gethostname()}")
    for _ in range(3):
        for _ in range(50):
            x = torch.randn(64, 1, device=ray.train.torch.get_device())
            loss = torch.nn.functional.mse_loss(model(x), 3 * x + 1)
            optimizer.zero_grad()
            loss.backward()  # the ranks average their gradients here
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            if train.get_context().get_world_rank() == 0:
                torch.save(model.module.state_dict(), f"{folder}/model.pt")
            train.report({"loss": loss.item()}, train.Checkpoint.from_directory(folder))


trainer = ray.train.torch.TorchTrainer(
    loop,
    scaling_config=train.ScalingConfig(num_workers=2, use_gpu=USE_GPU, placement_strategy="SPREAD"),
    run_config=train.RunConfig(storage_path=os.environ["SSHCLUSTER_STORAGE"]),
)
trainer.fit().checkpoint.to_directory("best")
