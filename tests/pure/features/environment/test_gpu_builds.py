"""The lock fits the cards. `scripts/bench gpu_locks` does the same against the real index."""

from dataclasses import replace

import pytest

from sshcluster.base.errors import HostError
from sshcluster.features.environment.cuda_builds import cuda_builds, cuda_of, newest_cuda_for
from sshcluster.features.environment.lock import Gpu
from tests.pure.features.environment.made_up import NODES, chosen

CAPABILITIES = {
    "K80": 3.7,
    "GTX 1080": 6.1,
    "V100": 7.0,
    "A100": 8.0,
    "H100": 9.0,
    "RTX 5090": 12.0,
}
RUNTIMES = {
    "2.7.1": "nvidia-cuda-runtime-cu12==12.6",
    "2.10.0": "nvidia-cuda-runtime-cu12==12.8",
    "2.12.0": "nvidia-cuda-runtime==13.0",
}


def gpu(driver, model="A100"):
    return Gpu("w1", cuda_of(driver), driver, model, CAPABILITIES[model])


def having(*gpus):
    return replace(NODES, gpus=gpus)


@pytest.fixture(autouse=True)
def releases_of_torch(laptop):
    for number, (version, runtime) in enumerate(RUNTIMES.items()):
        laptop.public.wheel("torch", version, runtime)
        laptop.public.wheel("torchvision", f"0.{number}", f"torch=={version}")
        laptop.public.wheel(*runtime.split("=="))


def torch_for(laptop, *gpus, packages=("torchvision",)):
    return chosen(laptop.save(laptop.lock({}, nodes=having(*gpus), packages=packages)))["torch"][0]


@pytest.mark.parametrize(
    ("version", "driver", "model", "runs"),
    [
        ("2.12.0+cu130", 580, "A100", True),
        ("2.12.0+cu130", 570, "A100", False),
        ("2.12.0+cu130", 580, "V100", False),
        ("2.10.0+cu128", 535, "V100", True),
        ("2.11.0+cu128", 535, "V100", False),
        ("2.7.1+cu128", 570, "V100", False),
        ("2.10.0+cu128", 570, "GTX 1080", False),
        ("2.14.0+cu126", 535, "GTX 1080", True),
        ("2.14.0+cu126", 580, "RTX 5090", False),
        ("2.0.1+cu117", 535, "H100", False),
        ("2.7.1+cu118", 470, "K80", True),
        ("1.12.1", 535, "A100", False),
    ],
)
def test_the_publishers_tables(version, driver, model, runs):
    [build] = cuda_builds([{"name": "torch", "version": version}])
    assert (build.obstacle([gpu(driver, model)]) == "") is runs


def test_conda_is_told_of_no_cuda_that_has_dropped_a_card():
    assert newest_cuda_for([gpu(580), gpu(590, "V100")]) == "12.9"
    assert newest_cuda_for([gpu(580), gpu(535)]) == "12.2"


def test_a_host_with_an_older_driver_or_card_renews_the_lock(laptop):
    assert torch_for(laptop, gpu(580)) == "2.12.0"
    assert laptop.notes == []
    assert torch_for(laptop, gpu(580), gpu(535)) == "2.10.0"
    assert laptop.notes == [
        "torch 2.10.0 is taken, since torch 2.12.0 needs driver 580 or later, and w1 has driver 535"
    ]
    assert torch_for(laptop, gpu(580, "GTX 1080")) == "2.7.1"
    assert torch_for(laptop, gpu(580)) == "2.7.1"  # that host may only be off
    assert torch_for(laptop, gpu(570, "RTX 5090")) == "2.10.0"


def test_a_pin_that_cannot_run_is_refused_with_the_versions_that_would(laptop):
    files = {"r.txt": "\ntorch==2.12.0"}
    with pytest.raises(HostError, match=r"no code for the V100 in w1.*r\.txt, line 2") as refused:
        laptop.lock(files, nodes=having(gpu(580, "V100"), gpu(580, "H100")), requirements="r.txt")
    assert refused.value.check == "gpus"
    assert refused.value.fix.startswith("`torch>=2.1,<2.11` would run")


def test_a_guess_at_a_queues_driver_refuses_nothing(laptop):
    guess = Gpu("the queue", "12.0", is_guess=True)
    assert torch_for(laptop, guess, packages=("torch==2.12.0",)) == "2.12.0"


def test_jax_is_not_taken_back_to_a_release_without_its_plugin(laptop):
    for major, version in ("12", "0.6"), ("13", "0.8"):
        plugin = f"jax-cuda{major}-plugin"
        extras = (f"{plugin}; extra == '{extra}'" for extra in ("cuda", f"cuda{major}"))
        laptop.public.wheel("jax", version, *extras)
        laptop.public.wheel(plugin, version)
    lock = laptop.lock({}, nodes=having(gpu(535)), packages=("jax[cuda]",))
    assert set(chosen(lock)) == {"jax", "jax-cuda12-plugin"}
    with pytest.raises(HostError) as refused:
        laptop.lock({}, nodes=having(gpu(535)), packages=("jax[cuda13]",))
    assert "`jax[cuda12]` would run" in refused.value.fix


def test_with_an_index_of_the_users_no_other_is_asked_for_a_cpu_build(laptop):
    assert torch_for(laptop) == "2.12.0"
    assert "only the torch with gigabytes of CUDA" in laptop.notes[0]
