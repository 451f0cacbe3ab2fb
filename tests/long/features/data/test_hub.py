"""A real model from the hub, loaded by transformers on bare hosts that have no way out."""

import os
import subprocess

from tests.lab.cluster import Cluster
from tests.lab.data import fill, versions
from tests.lab.indexes import bare_cluster, in_project
from tests.lab.way_out import way_out

TOKEN = "hf_" + "Marker" * 6
MODEL = "distilbert/distilgpt2"
CONDA = (
    "channels: [conda-forge]\ndependencies: [python=3.12, pytorch-cpu, transformers, datasets]\n"
)
TRAIN = f"""
import socket
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("{MODEL}")
words = tokenizer(open("data/prompt.txt").read(), return_tensors="pt")
loss = AutoModelForCausalLM.from_pretrained("{MODEL}")(**words, labels=words.input_ids).loss
print("on", socket.gethostname(), "is trained:", loss.item() < 6)
print("rows", load_dataset("some/rows")["train"]["a"][:])
"""
TASK = f"""
import ray
from transformers import AutoConfig
layers = ray.remote(resources={{"far": 1}})(lambda: AutoConfig.from_pretrained("{MODEL}").n_layer)
print("layers", ray.get(layers.remote()))
"""


def settings_of_the_hub():
    return {k: v for k, v in os.environ.items() if k.startswith(("HF_HUB_", "SSL_CERT_"))}


def test_an_unedited_script_loads_a_model_by_name_on_a_worker(lab):
    cluster, laptop = bare_cluster(lab, 1, conda="environment.yml"), lab.laptop
    cluster.file = "project/cluster.yaml"
    cluster.settings["hosts"] = {"w1": {"resources": {"far": 1}}}
    cluster.settings["data"] = ["./data", {"source": f"hf://{MODEL}", "exclude": ["*.md"]}]
    files = {"environment.yml": CONDA, "train.py": TRAIN, "task.py": TASK, ".gitignore": "data"}
    fill(laptop, "ada", "project", files | {"data/prompt.txt": "The sun rises in the east."})
    cluster.write()
    with way_out(lab) as variables:
        online = variables | settings_of_the_hub() | {"HF_TOKEN": TOKEN}
        in_project(lab, "up", env=online)
    lock = (laptop.home("ada") / "project/pylock.cluster.toml").read_text()
    [snapshot] = laptop.home("ada").glob(".cache/huggingface/hub/*distilgpt2/snapshots/*")
    assert f'"models/{MODEL}@main" = "{snapshot.name}"' in lock
    assert not (snapshot / "README.md").exists()

    # From here on, not even the laptop reaches the hub. The dataset is one in its cache.
    cached = {"refs/main": "1" * 40, f"snapshots/{'1' * 40}/train.csv": "a\n4\n5\n"}
    fill(laptop, "ada", ".cache/huggingface/hub/datasets--some--rows", cached)
    cluster.settings["data"].append("hf://datasets/some/rows")
    cluster.write()
    env = {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    said = in_project(lab, "submit", "--hosts=w1", "train.py", env=env).stdout
    assert ("on w1 is trained: True" in said, "rows [4, 5]" in said) == (True, True)
    assert "layers 6" in in_project(lab, "submit", "task.py").stdout
    homes = [host.home() for host in cluster.hosts] + [laptop.home("ada") / ".local/state"]
    assert subprocess.run(["grep", "-rlsF", TOKEN, *homes], capture_output=True).stdout == b""


def test_a_look_downloads_nothing_and_a_wrong_name_is_told(lab):
    cluster, home = Cluster(lab, 0), lab.laptop.home("ada")
    cluster.settings["data"] = [{"source": f"hf://{MODEL}", "include": ["*.json"]}]
    with way_out(lab) as variables:
        online = variables | settings_of_the_hub()
        [entry] = cluster.run("up", "--dry-run", env=online).by_host("data")["head"]
        assert 1e6 < entry["bytes_to_send"] < 1e7
        assert list(home.glob("pylock*")) == list(home.glob(".cache/huggingface/**/*.json")) == []
        cluster.run("up", env=online)
        [held] = (
            path.name for path in cluster.head.home().glob(".local/**/snapshots/*/config.json")
        )
        assert (held, len(versions(cluster.head))) == ("config.json", 2)
        cluster.settings["data"] = [f"hf://{MODEL}@no-such-tag"]
        assert "Check its name and revision" in cluster.run("verify", env=online, code=1).stdout
    assert "See that this machine reaches the hub" in cluster.run("verify", code=1).stdout
