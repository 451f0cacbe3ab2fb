"""Wherever `ssh HOST true` works, so do we; where it does not, we say why."""

import subprocess

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import keygen, poll
from tests.lab.terminal import Terminal

both_transports = pytest.mark.parametrize("transport", ["paramiko", "openssh"])


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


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
    assert cluster.run("verify", code=1).findings() == {"host-key": ["head", "w1"]}
    assert logins(lab["head"]) == 0

    lab.laptop.write("ada", ".ssh/config", "")
    cluster.run("verify")
    on_laptop(lab, "ssh -o StrictHostKeyChecking=yes lab@w1 true")

    (lab["w1"].folder / "host_key").unlink()
    keygen(lab["w1"].folder / "host_key")
    lab["w1"].start_sshd()
    run = cluster.run("verify", code=1)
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
    cluster.run("verify")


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
    assert cluster.run("verify").by_host("state") == {"head": "ready", "pc": "ready"}
    assert list(map(logins, cluster.hosts)) == [1, 1]


def test_with_no_ssh_program_and_over_ipv6(lab, cluster):
    for number, host in enumerate([lab.laptop, lab["w1"]]):
        host.sh(f"ip address add fd00::{number + 1}/64 dev eth0 nodad", user="root")
    lab.laptop.write("ada", ".ssh/config", "Host *\n  User lab")
    cluster.config["provider"]["worker_ips"] = ["[fd00::2]:22"]
    del cluster.config["auth"]
    cluster.run("verify", env={"PATH": "/nowhere"})
    assert "from fd00::1" in lab["w1"].sshd_log.read_text()


@pytest.mark.parametrize("kind", ["-t rsa -b 2048", "-t ecdsa", "-t rsa -b 2048 -m PKCS8"])
def test_kinds_of_key(cluster, kind):
    new_key(cluster, "'my key'", f"{kind} -N ''")
    cluster.config["auth"]["ssh_private_key"] = "~/my key"
    cluster.run("verify")


@both_transports
def test_a_locked_key_is_asked_about_once_or_taken_from_the_agent(lab, cluster, transport):
    cluster.settings["transport"] = transport
    new_key(cluster, ".ssh/id_ed25519", "-t ed25519 -N 'open sesame'")
    assert (
        "the key /home/ada/.ssh/id_ed25519 needs its passphrase"
        in cluster.run("verify", code=1).stderr
    )

    terminal = Terminal(lab)
    terminal.run("sshcluster verify")
    terminal.answer("Passphrase for", "open sesame")
    screen = terminal.finish(0)
    assert (screen.count("Passphrase"), screen.count("sesame")) == (1, 0)

    agent = {"SSH_AUTH_SOCK": "/tmp/agent"}
    on_laptop(
        lab, "ssh-keygen -p -P 'open sesame' -N '' -f .ssh/id_ed25519 && ssh-agent -a /tmp/agent"
    )
    on_laptop(lab, "ssh-add && rm .ssh/id_*", env=agent)
    cluster.run("verify", env=agent)


@pytest.mark.parametrize("transport", ["auto", "openssh"])
def test_a_password_is_asked_for_once(lab, cluster, transport):
    cluster.settings["transport"] = transport
    for host in cluster.hosts:
        host.write("lab", ".ssh/authorized_keys", "")
        host.sh("echo 'lab:pass word' | chpasswd -c SHA256", user="root")
        host.start_sshd("PasswordAuthentication yes")
    assert "A password can only be asked for in a terminal" in cluster.run("verify", code=1).stderr

    terminal = Terminal(lab)
    terminal.run("sshcluster verify")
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
    cluster.run("verify")


def test_the_users_own_master_connection_is_used_and_left_open(lab, cluster):
    lab.laptop.write(
        "ada", ".ssh/config", "ControlPath /tmp/master-%h\nStrictHostKeyChecking accept-new"
    )
    for host in cluster.hosts:
        on_laptop(lab, f"ssh -MNf lab@{host.name}")
        host.write("lab", ".ssh/authorized_keys", "")  # as if the second factor had been used up
    cluster.run("verify")
    on_laptop(lab, "ssh lab@w1 true")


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
        host.start_sshd("GSSAPIAuthentication yes\nPubkeyAuthentication no")
    lab.laptop.write("ada", ".ssh/config", "GSSAPIAuthentication yes")
    assert cluster.run("verify", code=1).findings() == {"login": ["head", "w1"]}

    on_laptop(lab, "echo secret | kinit lab")
    cluster.run("up")
    assert "Accepted gssapi" in lab["w1"].sshd_log.read_text()
    cluster.run("down")
    cluster.assert_nothing_runs()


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

    run = cluster.run("verify", code=1)

    assert {f["hosts"][0]: f["message"] for f in run.json["findings"]} == {
        "w1": "SSH port 22 refuses connections",
        "w2": "SSH port 22 does not answer",
        "w3": "SSH port 22 is open, but no SSH greeting came",
        "nowhere": "the name does not resolve",
        "gate": "the key file /home/ada/<your/key> was not found",
    }
