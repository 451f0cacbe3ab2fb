"""A bad file gets every error at once, each with its line, its key and a way out."""

import contextlib
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sshcluster.base.errors import ConfigError


def hosts(*workers):
    return yaml.safe_dump({"provider": {"type": "local", "head_ip": "pc1", "worker_ips": workers}})


def setup_with(command):
    return f"setup_commands: [{json.dumps(command)}]"


def test_all_errors_come_together(refuse):
    errors = refuse("""
        provider:
          type: aws
          head_ip: pc1
          worker_ips: [pc2, pc2, pc1, -oProxyCommand=x]
          sshcluster: {retry: {atempts: 2}}
        min_workers: two
        setup_comands: []
    """)
    assert sorted(error.partition(" | ")[0] for error in errors) == [
        "c.yaml:2: provider.type: 'aws' is not one of ['local']",
        "c.yaml:4: provider.worker_ips: '-oProxyCommand=x' is not a host name or address",
        "c.yaml:4: provider.worker_ips: pc1 is the head, so it cannot be a worker",
        "c.yaml:4: provider.worker_ips: pc2 is listed twice",
        "c.yaml:5: provider.sshcluster.retry.atempts: unknown key",
        "c.yaml:6: min_workers: should be a whole number",
        "c.yaml:7: setup_comands: unknown key",
    ]
    assert sum("Did you mean" in error for error in errors) == 2


def test_both_missing_keys_are_named(refuse):
    head, workers = refuse("provider: {type: local}")
    assert "provider.head_ip: is missing" in head
    assert "provider.worker_ips: is missing" in workers
    assert "`[]` means head only" in workers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", "c.yaml: the file is empty"),
        ("a:\u00a0b\nc: d\n".encode(), "no-break space"),
        (b"```yaml\na: b\n```", "which are Markdown"),
        (b"# nothing\n", "c.yaml: the file is empty"),
        (b"- a\n", "this is not a cluster file"),
        (b"a: 1\n---\nb: 2\n", "c.yaml:3: a second YAML document"),
        (b"a: 1\nb: caf\xe9\n", "c.yaml:2: is not UTF-8"),
        (b"abc: 1\nb: \x07\n", "c.yaml:2: holds the control character"),
        ("provider:\n\ttype: local", "YAML does not allow tabs"),
        ("provider:\n  head_ip: %HEAD%", "c.yaml:2:12: not valid YAML"),
        ("provider:\n  worker_ips: [gpu[1-2]]", "in quotes"),
        ("provider: {type: local, coordinator_address: x}", "List the hosts"),
        ('setup_commands:\n  - echo "a: b"', 'Put it in quotes: - "echo \\"a: b\\""'),
        ('setup_commands: ["a\\0b"]', "setup_commands: should be text"),
        ("setup_commands:\n  - !ls x", "the YAML tag !ls"),
        ("auth: {ssh_user: -oX}", "'-oX' is not a user name"),
        ("auth: {ssh_user: $USER}", "'$USER' is not a user name | Variables are not expanded"),
        ("auth: {ssh_port: $PORT}", "should be a whole number | Variables are not expanded"),
        ("auth: {ssh_user: a b}", "Write the name alone"),
        (hosts("${USER}@pc2"), "Variables are not expanded"),
        ("provider: {head_ip: $HEAD}", "Variables are not expanded"),
        ("provider: {sshcluster: {hosts: {a: {user: $U}}}}", "Variables are not expanded"),
        ("provider: {sshcluster: {hosts: {a: {jump: $J}}}}", "Variables are not expanded"),
        (
            setup_with("$(" * 51 + "id" + ")" * 51),
            "setup_commands: nests $(...) more than 50 levels",
        ),
        (setup_with("$(echo " * 2000 + ")" * 2000), "more than 2500 of the characters"),
        (setup_with("cat <(" * 2000 + ")" * 2000), "more than 50 levels"),
        (setup_with("a|" * 25_000), "more than 2500 of the characters"),
        (setup_with("a=(" * 25_000), "more than 2500 of the characters"),
        (setup_with("cat <<E\n" + "$a " * 25_000), "more than 2500 of the characters"),
        (setup_with("echo " + "x" * 900_000), "is longer than 131072 bytes"),
        ("auth: {ssh_port: 70000}", "auth.ssh_port: 70000 is greater than"),
        ("auth_mode: maybe", "Either token or disabled"),
        ("min_workers: .inf", "should be a whole number"),
        ('cluster_name: "a\\nb"', "cluster_name: is not a short line"),
        ("docker: {image: x}", "docker.container_name: is missing"),
        ("docker: {image: --privileged, container_name: x}", "is not an image's name"),
        ("docker: {image: x, container_name: -x}", "docker.container_name"),
        ("head_start_ray_commands: ray start --head --port=0", "--port=0 is no fixed port"),
        ("worker_start_ray_commands: ray start --head", "a worker cannot start with --head"),
        ("provider: {sshcluster: {waive: thread}}", "Did you mean `threads`?"),
        ("provider: {sshcluster: {ports: 20000-20005}}", "a range of 20 or more ports"),
        (hosts("pc2:0"), "does not end in a port"),
        (hosts("pc2;reboot"), "is not a host name"),
        (hosts("$(id)@pc2"), "is not a user name"),
        (hosts("pc[5-2]"), "counts downwards"),
        (hosts("pc[1-999999999]"), "more than 10000 hosts"),
        (hosts("a[1-6000]", "b[1-6000]"), "more than 10000 hosts"),
        (b"#" * 1_000_001, "is larger than 1000000 bytes"),
        ("a: " + "[" * 51 + "]" * 51, "nested more than 50 levels"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: &a [*a]", "does not name an anchor that ends above it"),
        (
            "k0: &k0 [x]\n"
            + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}, *k{n}]\n" for n in range(40)),
            "expands to more than 200000 values",
        ),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(refuse, text, expected):
    assert expected in "\n".join(refuse(text))


KEYS = st.sampled_from(
    [
        "provider",
        "type",
        "head_ip",
        "worker_ips",
        "sshcluster",
        "hosts",
        "*",
        "env",
        "jump",
        "auth",
        "ssh_user",
        "docker",
        "image",
        "container_name",
        "file_mounts",
        "setup_commands",
        "head_start_ray_commands",
        "min_workers",
        "<<",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    top=st.dictionaries(KEYS, VALUES, max_size=3),
    provider=st.dictionaries(KEYS, VALUES, max_size=2),
)
def test_any_structure_is_read_or_refused(read, top, provider):
    provider = {"type": "local", "head_ip": "pc1", "worker_ips": ["pc2"]} | provider
    with contextlib.suppress(ConfigError):
        assert read(yaml.safe_dump({"provider": provider} | top).encode()).head.role == "head"
