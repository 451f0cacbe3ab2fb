"""Files as people write them, and what they mean."""

import codecs
import json
import os
import re

import jsonschema
import pytest
import yaml

from sshcluster.base.model import Login, RetryPolicy
from sshcluster.config import commands
from sshcluster.config.cluster_file import load
from sshcluster.config.document import SCHEMA_FILE, check_names
from sshcluster.config.shared_host import in_slot
from tests.lab.fixtures import ROOT

SCHEMA = json.loads(SCHEMA_FILE.read_text())
CLEAN = """\
cluster_name: café
provider:
  type: local
  head_ip: pc1
  worker_ips: [pc2]
min_workers: 1
setup_commands:
  - |
    echo one
    echo two
"""


def warnings(spec):
    return [finding.message for finding in spec.warnings]


def test_a_file_with_no_commands_gets_rays_defaults(read):
    spec = read("auth: {ssh_user: DOM+ada, ssh_private_key: ~/.ssh/lab}")
    assert (spec.name, spec.ray_port, spec.min_workers, spec.max_workers) == ("default", 6379, 2, 2)
    assert spec.head.login == Login("pc1", "DOM+ada", key=os.path.expanduser("~/.ssh/lab"))
    assert spec.head.start == ("ulimit -c unlimited; ray start --head --port=6379",)
    assert spec.workers[1].start == ("ray start --address=$RAY_HEAD_IP:6379",)
    assert spec.warnings == ()


def test_the_stock_examples_idle_keys_get_no_warning(read):
    spec = read("""
        upscaling_speed: 1.0
        idle_timeout_minutes: 5
        head_node: {}
        worker_nodes:
        file_mounts: {
        }
        file_mounts_sync_continuously: False
        docker: {image: "", container_name: ""}
    """)
    assert spec.warnings == ()
    assert spec.head.container is None


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            "initial_workers: 2",
            "c.yaml:2: initial_workers: Ray has retired this key; it has no effect",
        ),
        (
            "worker_node_types: [{name: a}]",
            "c.yaml:2: worker_node_types: resources and node types given here are not applied",
        ),
        (
            "file_mounts_sync_continuously: true",
            "c.yaml:2: file_mounts_sync_continuously: files are copied at `up` only",
        ),
        (
            "auth: {ssh_private_key: $HOME/key}",
            "c.yaml:2: auth.ssh_private_key: there is no file $HOME/key",
        ),
        ("remote: {env: x}", "c.yaml:2: remote: unknown key, ignored"),
        ("auth: {ssh_usr: x}", "c.yaml:2: auth.ssh_usr: unknown key, ignored"),
        ("max_workers: 0", "c.yaml:2: max_workers: is 0, so no worker starts"),
        (
            "setup_commands: [a]\nsetup_commands: [b]",
            "c.yaml:3: setup_commands: also set on line 2; this later one wins",
        ),
        (
            "setup_commands: ['echo \"a']",
            "c.yaml:2: setup_commands: does not parse as a bash command",
        ),
        (
            "head_start_ray_commands: ray start --head --webui-host=0",
            "c.yaml:2: head_start_ray_commands: Ray 2 has no --webui-host, and will refuse it",
        ),
    ],
)
def test_what_we_do_not_do_is_never_silent(read, text, warning):
    assert warnings(read(text)) == [warning]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("head_ip", "YOUR_HEAD_NODE_HOSTNAME"),
        ("head_ip", "YOUR_HEAD_NODE_IP"),
        ("head_ip", "xxx.xxx.xxx.xxx"),
        ("external_head_ip", "YOUR_HEAD_PUBLIC_IP"),
        ("worker_ips", "WORKER_NODE_1_HOSTNAME"),
        ("worker_ips", "WORKER_IP_2"),
        ("ssh_user", "YOUR_USERNAME"),
    ],
)
def test_an_unfilled_placeholder_gets_a_warning(read, key, value):
    provider = {"type": "local", "head_ip": "GPU_01", "worker_ips": ["yourcenar", "my_host"]}
    data = {"provider": provider, "auth": {"ssh_user": "ADA"}}
    data["auth" if key == "ssh_user" else "provider"][key] = value
    [warning] = warnings(read(yaml.safe_dump(data)))
    assert warning.endswith(f"{key}: {value} looks like an unfilled placeholder")


def test_the_last_duplicate_wins(read):
    assert read("setup_commands: [a]\nsetup_commands: [b]").head.setup == ("b",)


@pytest.mark.parametrize(
    ("text", "overrides", "counts"),
    [
        ("min_workers: 5\nmax_workers: 9", {}, (2, 2)),
        ("min_workers: 1", {}, (1, 2)),
        ("max_workers: 1", {}, (1, 1)),
        ("min_workers: 2", {"max_workers": 1}, (1, 1)),
        ("min_workers: 2", {"min_workers": 0}, (0, 2)),
    ],
)
def test_worker_counts_are_capped_by_the_list(read, text, overrides, counts):
    spec = read(text, **overrides)
    assert (spec.min_workers, spec.max_workers) == counts


@pytest.mark.parametrize(
    ("head", "worker", "port"),
    [
        ("ray start --head", "x", 6379),
        ("ray start --head --port 7000 --dashboard-port=1", "x", 7000),
        ("ray start --head --port='7001'", "x", 7001),
        ("ray start --head --port=${PORT:-7002}", "x", None),
        ("./start.sh", "ray start --address=$RAY_HEAD_IP:7003", 7003),
    ],
)
def test_the_heads_port(read, head, worker, port):
    text = yaml.safe_dump(
        {"head_start_ray_commands": [head], "worker_start_ray_commands": [worker]}
    )
    assert read(text).ray_port == port


def test_each_host_has_its_own_login_and_settings(read):
    spec = read("""
        provider:
          type: local
          head_ip: pc1
          external_head_ip: outside.test
          worker_ips: ["gpu[08-10]", "bob@pc2:2200", "pc2:2201", "fd00::5", "[fd00::6]:2222", no]
          sshcluster:
            retry: {attempts: 2}
            hosts:
              gpu[09-10]: {user: eve, gpus: 2, env: {B: 2}, jump: gate}
              "*": {env: {A: 1}, resources: {disk: 0.5}}
        auth: {ssh_user: ada, ssh_proxy_command: nc %h %p}
    """)
    assert [str(node.login) for node in spec.nodes] == [
        *(
            "ada@outside.test",
            "ada@gpu08",
            "eve@gpu09",
            "eve@gpu10",
            "bob@pc2:2200",
            "ada@pc2:2201",
        ),
        *("ada@fd00::5", "ada@[fd00::6]:2222", "ada@no"),
    ]
    assert [node.name for node in spec.workers[3:5]] == ["pc2:2200", "pc2:2201"]
    assert spec.head_name == "pc1"
    assert spec.workers[1].env == {"A": "1", "B": "2"}
    assert spec.workers[1].resources == {"disk": 0.5, "GPU": 2}
    assert [(n.login.jump, n.login.proxy_command) for n in spec.workers[:2]] == [
        (None, "nc %h %p"),
        ("gate", None),
    ]
    assert spec.retry == RetryPolicy(attempts=2)


def test_docker_settings_by_role(read):
    spec = read("""
        docker:
          container_name: box
          image: base
          worker_image: gpu
          use_podman: yes
          run_options: [-v /a:/a]
          head_run_options: [-p 1]
        head_start_ray_commands:
          - uv run ray stop
          - uv run ray start --head --node-ip-address ${IP} --autoscaling-config ~/b.yaml
    """)
    head, worker = spec.head.container, spec.workers[0].container
    assert (head.engine, head.image, head.run_options, head.pull) == (
        "podman",
        "base",
        ("-v /a:/a", "-p 1"),
        True,
    )
    assert (worker.image, worker.run_options) == ("gpu", ("-v /a:/a",))
    assert commands.final_commands(spec.head.start) == [
        "uv run ray start --head --node-ip-address ${IP}"
    ]


def test_a_relative_path_is_tried_here_and_then_beside_the_file(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    for name in ("lab/key", "lab/both", "both"):
        (tmp_path / name).touch()
    (tmp_path / "lab/c.yaml").write_text(
        CLEAN + "auth: {ssh_private_key: ./key}\nfile_mounts: {/x: both}"
    )
    monkeypatch.chdir(tmp_path)
    spec = load("lab/c.yaml")
    assert spec.head.login.key == str(tmp_path / "lab/key")
    assert spec.mounts[0].source == str(tmp_path / "both")


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        *(CLEAN.encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32", "utf-32-be")),
        codecs.BOM_UTF32_BE + CLEAN.encode("utf-32-be"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("local", "Local").encode(),
        CLEAN.replace(": 1", ': "1"').encode(),
        CLEAN.replace("[pc2]", "pc2").encode(),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("  type: local", "  <<: {type: local, head_ip: other}").encode(),
    ],
)
def test_other_ways_to_save_a_file_read_the_same(read, variant):
    assert read(variant) == read(CLEAN)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name
)
def test_our_examples_are_clean_and_fit_the_schema(path):
    assert load(str(path)).warnings == ()
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


def test_every_check_can_be_waived_and_is_in_the_manual():
    patterns = ["cluster/checks/*.py", "cluster/reconcile/preflight.py", "features/*/checks.py"]
    files = [path for pattern in patterns for path in (ROOT / "sshcluster").glob(pattern)]
    # What `status` concludes stops nothing.
    files = [path for path in files if path.stem not in ("insight", "host_settings")]
    source = "".join(path.read_text() for path in files)
    made = set(
        re.findall(r'(?:\.error|\.warning|report|Finding|warning\))\(\s*"([a-z-]+)"', source)
    )
    manual = (ROOT / "docs/checks.md").read_text()
    assert len(made) > 25
    assert made <= set(check_names())
    for name in ("data/hub.py", "environment/ship.py"):  # these check as they send
        source += (ROOT / "sshcluster/features" / name).read_text()
    assert [
        name for name in check_names() if f'"{name}"' not in source or f"`{name}`" not in manual
    ] == []


def test_the_manual_covers_every_key():
    def keys(schema):
        for name, rule in schema.get("properties", {}).items():
            yield name
            yield from keys(rule)

    manual = "".join((ROOT / f"docs/{p}.md").read_text() for p in ("configuration", "schedulers"))
    every = [*keys(SCHEMA), *keys(SCHEMA["definitions"]["host"])]
    assert [key for key in every if not re.search(rf"[`.]{key}`", manual)] == []


@pytest.mark.parametrize(
    ("entries", "warning"),
    [
        (["bash -c 'ray stop'", "ray start --head"], "cannot be replaced"),
        (["ray start --head", "ray start --address=auto"], "more than once"),
    ],
)
def test_start_commands_that_will_do_harm(read, entries, warning):
    [found] = read(f"head_start_ray_commands: {json.dumps(entries)}").warnings
    assert warning in found.message


@pytest.mark.parametrize(
    ("flags", "port"), [("$OPTIONS", None), ("--num-cpus $N", 6379), ("> log --port=7000", 7000)]
)
def test_a_port_that_may_be_hidden_is_not_guessed(read, flags, port):
    assert read(f"head_start_ray_commands: [ray start --head {flags}]").ray_port == port


def with_store(size, more=""):
    hosts = f'hosts: {{"*": {{object_store_memory: {size}}}}}'
    return f"provider: {{type: local, head_ip: a, worker_ips: [], sshcluster: {{{hosts}, {more}}}}}"


def test_a_hosts_object_store_is_one_key(read):
    assert read(with_store("1.5G")).head.resources == {"object_store_memory": 3 << 29}


@pytest.mark.parametrize("size", ["4", "74M", "-1G", "large", '""'])
def test_a_store_that_is_no_size_or_too_small_is_refused(refuse, size):
    [error] = refuse(with_store(size))
    assert "object_store_memory: is not a size of 75M or more" in error


def test_a_queued_jobs_store_comes_out_of_its_memory(read, refuse):
    queue = 'scheduler: {type: slurm, workers: 1, walltime: "1:00:00", memory: 4G}'
    assert f"--memory={1 << 30}" in in_slot(read(with_store("3G", queue)).pool, (2, 61)).start[0]
    [error] = refuse(with_store("4G", queue))
    assert "scheduler.memory: is no more than" in error
