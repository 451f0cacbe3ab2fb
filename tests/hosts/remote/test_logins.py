"""Wherever `ssh HOST true` works, so do we; where it does not, we say why."""

import base64
import struct
import subprocess

import pytest

from tests.lab.cluster import Cluster
from tests.lab.fixtures import uv
from tests.lab.hosts import keygen, poll
from tests.lab.terminal import Terminal

both_transports = pytest.mark.parametrize("transport", ["paramiko", "openssh"])
COMMIT = "-c user.name=bob -c user.email=bob@gate commit -q --allow-empty -m first"
HANG = "its login files hang"
LOG_IN = "sshcluster exec -A --run-env=host true"


@pytest.fixture
def cluster(lab):
    cluster = Cluster(lab, ray=None)
    cluster.settings["retry"] = {"attempts": 1}
    return cluster


def log_in(cluster, command="true", **how):
    return cluster.run("exec", "-A", "--run-env=host", command, **how)


def on_laptop(lab, command, **options):
    return lab.laptop.sh(command, user="ada", **options)


def new_key(cluster, name, options="-t ed25519 -N ''"):
    """The only key that the laptop has, and that the hosts take."""
    on_laptop(cluster.lab, f"rm .ssh/id_*; ssh-keygen -q {options} -f {name}")
    for host in cluster.hosts:
        host.write("lab", ".ssh/authorized_keys", on_laptop(cluster.lab, f"cat {name}.pub"))


def logins(host):
    return host.sshd_log.read_text().count("Accepted ")


@both_transports
def test_host_keys_are_recorded_and_held_to(lab, cluster, transport):
    cluster.settings["transport"] = transport
    lab.laptop.write("ada", ".ssh/config", "StrictHostKeyChecking yes")
    assert log_in(cluster, code=1).findings() == {"host-key": ["head", "w1"]}
    assert logins(lab["head"]) == 0

    lab.laptop.write("ada", ".ssh/config", "")
    log_in(cluster)
    on_laptop(lab, "ssh -o StrictHostKeyChecking=yes lab@w1 true")

    (lab["w1"].folder / "host_key").unlink()
    keygen(lab["w1"].folder / "host_key")
    lab["w1"].start_sshd()
    run = log_in(cluster, code=1)
    assert run.findings() == {"host-key": ["w1"]}
    assert "ssh-keygen -f /home/ada/.ssh/known_hosts -R w1" in run.stderr
    assert logins(lab["w1"]) == 0


def test_a_host_known_by_a_wildcard_and_another_kind_of_key(lab, cluster):
    keygen(rsa := lab.folder / "rsa", "-t", "rsa", "-b", "2048")
    for host in cluster.hosts:
        host.start_sshd(f"HostKey {rsa}")
    lab.laptop.write("ada", ".ssh/known_hosts", f"h*d,w?,!w2 {rsa.with_suffix('.pub').read_text()}")
    lab.laptop.write("ada", ".ssh/config", "StrictHostKeyChecking yes")
    cluster.settings["transport"] = "paramiko"
    log_in(cluster)


def test_aliases_include_and_match_hold_with_one_login_a_host(lab, cluster):
    new_key(cluster, "real_key")
    lab["w1"].start_sshd("Port 2200")
    lab.laptop.write(
        "ada", ".ssh/config", "Include lab.conf\nMatch final\n  User lab\n  ProxyJump none"
    )
    included = (
        "Host pc\n  HostName w1\n  Port 2200\nHost *\n  IdentityFile ~/gone\n  IdentityFile "
        "~/real_key"
    )
    lab.laptop.write("ada", ".ssh/lab.conf", included)
    cluster.config["provider"]["worker_ips"] = ["pc"]
    del cluster.config["auth"]
    assert list(log_in(cluster).by_host("state")) == ["head", "pc"]
    assert list(map(logins, cluster.hosts)) == [1, 1]


def test_with_no_ssh_program_and_over_ipv6(lab, cluster):
    for number, host in enumerate([lab.laptop, lab["w1"]]):
        host.sh(f"ip address add fd00::{number + 1}/64 dev eth0 nodad", user="root")
    lab.laptop.write("ada", ".ssh/config", "Host *\n  User lab")
    cluster.config["provider"]["worker_ips"] = ["[fd00::2]:22"]
    del cluster.config["auth"]
    log_in(cluster, env={"PATH": "/nowhere"})
    assert "from fd00::1" in lab["w1"].sshd_log.read_text()


def test_kinds_of_key(lab):
    cluster = Cluster(lab, workers=2, ray=None)
    kinds = ["-t rsa -b 2048", "-t ecdsa", "-t rsa -b 2048 -m PKCS8"]
    on_laptop(lab, "rm .ssh/id_*")
    for host, kind in zip(cluster.hosts, kinds, strict=True):
        key = f"'{host.name} key'"
        public = on_laptop(lab, f"ssh-keygen -q {kind} -N '' -f {key}; cat {key}.pub")
        host.write("lab", ".ssh/authorized_keys", public)
    cluster.config["auth"]["ssh_private_key"] = "~/head key"
    cluster.settings["hosts"] = {name: {"key": f"~/{name} key"} for name in ("w1", "w2")}
    log_in(cluster)


def fido_key_file():
    """What `ssh-keygen -t ed25519-sk` leaves: a handle for a device, which is not plugged in."""

    def strings(*fields):
        return b"".join(struct.pack(">I", len(field)) + field for field in fields)

    public = strings(b"sk-ssh-ed25519@openssh.com", bytes(range(32)), b"ssh:")
    private = bytes(8) + public + b"\1" + strings(b"handle", b"", b"fido")
    private += bytes(range(1, 1 + -len(private) % 8))
    body = strings(b"none", b"none", b"") + struct.pack(">I", 1) + strings(public, private)
    text = base64.encodebytes(b"openssh-key-v1\0" + body).decode()
    return f"-----BEGIN OPENSSH PRIVATE KEY-----\n{text}-----END OPENSSH PRIVATE KEY-----\n"


def test_a_fido_key_in_the_agent_with_an_old_paramiko(lab, cluster):
    """The head's key comes after it in the agent, and w1's can be read by OpenSSH alone."""
    uv("pip", "install", "--no-deps", "--target", old := lab.folder / "old", "paramiko==3.4.1")
    env = {"SSH_AUTH_SOCK": "/tmp/agent", "PYTHONPATH": str(old)}
    lab.laptop.write("ada", "fido", fido_key_file())
    on_laptop(lab, "ssh-agent -a /tmp/agent && ssh-add fido .ssh/id_ed25519", env=env)
    new_key(cluster, ".ssh/id_rsa", "-t rsa -b 2048 -m PKCS8 -N ''")
    lab["head"].write("lab", ".ssh/authorized_keys", (lab.folder / "key.pub").read_text())
    assert "ED25519-SK" in on_laptop(lab, "ssh-add -l", env=env).splitlines()[0]
    log_in(cluster, env=env)


@pytest.mark.parametrize("transport", ["auto", "paramiko"])
def test_setup_clones_with_the_forwarded_agent_only_if_asked(lab, cluster, transport):
    lab["gate"].sh("git init -q repo && git -C repo " + COMMIT, user="bob")
    agent = {"SSH_AUTH_SOCK": "/tmp/agent"}
    on_laptop(lab, "ssh-agent -a /tmp/agent && ssh-add", env=agent)
    lab.laptop.write("ada", ".ssh/config", "Host head\n  ForwardAgent yes")
    for host in cluster.hosts:
        host.write("lab", ".ssh/config", "StrictHostKeyChecking no")
    cluster.settings["transport"] = transport
    cluster.config["setup_commands"] = ["git clone -q bob@gate:repo"]
    assert cluster.run("up", code=1, env=agent).findings()["setup"] == ["w1"]
    assert lab["head"].sh("git -C repo log --format=%s") == "first\n"


@pytest.mark.parametrize("transport", ["paramiko"])  # more in tests/long
def test_a_locked_key_is_asked_about_once_or_taken_from_the_agent(lab, cluster, transport):
    cluster.settings["transport"] = transport
    new_key(cluster, ".ssh/id_ed25519", "-t ed25519 -N 'open sesame'")
    said = log_in(cluster, code=1).stderr
    assert "the key /home/ada/.ssh/id_ed25519 needs its passphrase" in said

    terminal = Terminal(lab)
    terminal.run(LOG_IN)
    terminal.answer("Passphrase for", "open sesame")
    screen = terminal.finish(0)
    assert (screen.count("Passphrase"), screen.count("sesame")) == (1, 0)

    agent = {"SSH_AUTH_SOCK": "/tmp/agent"}
    on_laptop(
        lab, "ssh-keygen -p -P 'open sesame' -N '' -f .ssh/id_ed25519 && ssh-agent -a /tmp/agent"
    )
    on_laptop(lab, "ssh-add && rm .ssh/id_*", env=agent)
    log_in(cluster, env=agent)


@pytest.mark.parametrize("transport", ["auto", "openssh"])
def test_a_password_is_asked_for_once(lab, cluster, transport):
    cluster.settings["transport"] = transport
    for host in cluster.hosts:
        host.write("lab", ".ssh/authorized_keys", "")
        host.sh("echo 'lab:pass word' | chpasswd -c SHA256", user="root")
        host.start_sshd("PasswordAuthentication yes")
    assert "A password can only be asked for in a terminal" in log_in(cluster, code=1).stderr

    terminal = Terminal(lab)
    # OpenSSH before 8.4 does not know this variable.
    old_ssh = '#!/bin/sh\nunset SSH_ASKPASS_REQUIRE; exec /usr/bin/ssh "$@"'
    lab.laptop.write("ada", "old/ssh", old_ssh, 0o755)
    terminal.run(f"PATH=~/old:$PATH {LOG_IN}")
    terminal.answer("Password for lab@", "pass word")
    assert terminal.finish(0).count("Password for") == 1


def test_user_and_host_certificates(lab, cluster):
    keygen(authority := lab.folder / "authority")
    public = authority.with_suffix(".pub")
    sign = ["ssh-keygen", "-q", "-s", authority, "-I", "test"]
    subprocess.run([*sign, "-n", "lab", lab.folder / "key.pub"], check=True)
    lab.laptop.write("ada", "my.cert", (lab.folder / "key-cert.pub").read_text())
    lab.laptop.write("ada", ".ssh/config", "CertificateFile ~/my.cert\nStrictHostKeyChecking yes")
    lab.laptop.write("ada", ".ssh/known_hosts", f"@cert-authority * {public.read_text()}")
    for host in cluster.hosts:
        subprocess.run([*sign, "-h", "-n", host.name, host.folder / "host_key.pub"], check=True)
        certificate = f"HostCertificate {host.folder}/host_key-cert.pub"
        host.start_sshd(f"AuthorizedKeysFile none\nTrustedUserCAKeys {public}\n{certificate}")
    log_in(cluster)


def test_the_users_own_master_connection_is_used_and_left_open(lab, cluster):
    lab.laptop.write(
        "ada", ".ssh/config", "ControlPath /tmp/master-%h\nStrictHostKeyChecking accept-new"
    )
    for host in cluster.hosts:
        on_laptop(lab, f"ssh -MNf lab@{host.name}")
        host.write("lab", ".ssh/authorized_keys", "")  # as if the second factor had been used up
    log_in(cluster)
    on_laptop(lab, "ssh lab@w1 true")

    lab["w1"].write("lab", ".bashrc", "sleep 900")
    cluster.settings["timeouts"] = {"silence": 5}
    assert [f["message"] for f in log_in(cluster, code=1).json["findings"]] == [HANG]


def test_kerberos_against_a_real_kdc(lab, cluster):
    kdc, share = lab["gate"], lab.folder
    config = (
        "[libdefaults]\ndefault_realm = LAB.TEST\nrdns = false\ndns_canonicalize_hostname = false\n"
        "qualify_shortname = ''\n[realms]\nLAB.TEST = "
        "{\nkdc = gate\ndatabase_name = /tmp/principals\n}\n"
    ).replace("''", '""')
    (share / "krb5.conf").write_text(config)
    for host in (kdc, lab.laptop, *cluster.hosts):
        host.sh(f"cp {share}/krb5.conf /etc/", user="root")
    kdc.sh(
        "mkdir -p /etc/krb5kdc; : > /etc/krb5kdc/kdc.conf; kdb5_util create -s -P master",
        user="root",
    )
    kdc.sh("kadmin.local addprinc -pw secret lab && krb5kdc", user="root")
    for host in cluster.hosts:
        principal, keytab = f"host/{host.name}", host.folder / "keytab"
        kdc.sh(
            f"kadmin.local addprinc -randkey {principal}; "
            f"kadmin.local ktadd -k {keytab} {principal}",
            user="root",
        )
        host.sh(f"cp {keytab} /etc/krb5.keytab", user="root")
        host.start_sshd("GSSAPIAuthentication yes")
    lab["w1"].write("lab", ".ssh/authorized_keys", "")
    lab.laptop.write("ada", ".ssh/config", "GSSAPIAuthentication yes")
    assert log_in(cluster, code=1).findings() == {"login": ["w1"]}

    on_laptop(lab, "echo secret | kinit -f lab")
    log_in(cluster, "! klist")
    assert "Accepted gssapi" in lab["w1"].sshd_log.read_text()

    # The head would take our key, but then have no ticket for a home that needs one.
    lab.laptop.write(
        "ada", ".ssh/config", "GSSAPIAuthentication yes\nGSSAPIDelegateCredentials yes"
    )
    log_in(cluster, "klist")


@both_transports
def test_login_files_that_hang(lab, cluster, transport):
    """sshd's own shell reads the head's. Only an interactive shell gets as far as w1's."""
    lab["head"].write("lab", ".bashrc", "sleep 900")
    lab["w1"].write("lab", ".bashrc", "[[ $- == *i* ]] || return; sleep 900")
    cluster.settings.update(transport=transport, timeouts={"silence": 5, "probe": 6})
    findings = cluster.run("verify", code=1).json["findings"]
    assert [(f["message"], host) for f in findings for host in f["hosts"]] == [
        (HANG, "head"),
        (HANG, "w1"),
    ]
    if transport == "paramiko":  # `exec` enters its login shell in a way of its own
        lab["head"].write("lab", ".bashrc", "")
        [finding] = log_in(cluster, code=1).json["findings"]
        assert (finding["message"], finding["hosts"]) == (HANG, ["w1"])


@both_transports
def test_why_a_host_cannot_be_reached(lab, transport):
    cluster = Cluster(lab, workers=3)
    cluster.settings.update(transport=transport, timeouts={"connect": 2})
    cluster.config["provider"]["worker_ips"] += ["nowhere", "gate"]
    cluster.settings["hosts"] = {"gate": {"key": "<your/key>"}}
    lab["w1"].stop_sshd()
    lab["w2"].firewall("drop")
    lab["w3"].stop_sshd()
    mute = "import socket, time; s = socket.create_server(('', 22)); time.sleep(999)"
    lab["w3"].start(["/usr/bin/python3", "-c", mute], user="root")
    poll(lambda: lab["w3"].sh("ss -Hltn"), "the mute server")

    findings = cluster.run("verify", code=1).json["findings"]

    assert {f["hosts"][0]: f["message"] for f in findings} == {
        "w1": "SSH port 22 refuses connections",
        "w2": "SSH port 22 does not answer",
        "w3": "SSH port 22 is open, but no SSH greeting came",
        "nowhere": "the name does not resolve",
        "gate": "the key file /home/ada/<your/key> was not found",
    }
