"""Ways to change one test host under a cluster."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.lab import cgroups
from tests.lab.hosts import ADDRESSES, poll


def add_flags(cluster, name, flags):
    """To one host's `ray start`. A later flag overrules an earlier one."""
    key = "head_start_ray_commands" if name == "head" else "worker_start_ray_commands"
    if "$FLAGS" not in cluster.config[key][-1]:
        cluster.config[key][-1] += " $FLAGS"
    export(cluster, name, FLAGS=flags)


def add_rule(host, rule):
    """One more rule for incoming packets; `Host.firewall` replaces them all."""
    chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
    host.sh(["nft", f"table inet added {{ {chain}; }}"], user="root")


def export(cluster, name, **variables):
    for variable, value in variables.items():
        cluster.lab[name].sh(f"echo \"export {variable}='{value}'\" >> .bashrc")


def as_root(cluster, name, command):
    return cluster.lab[name].sh(command, user="root")


def limit(cluster, name, option):
    """For every later login, as limits.conf would."""
    as_root(cluster, name, f"prlimit --pid $(pgrep -o sshd) {option}")


def confine(cluster, name, controller, old_file, old_value, new_file=None, new_value=None):
    """Put logins in a cgroup below the top one, as systemd does."""
    lab = cluster.lab
    if controller in lab.cgroups:  # version 1
        group = lab.cgroups[controller] / name
        group.mkdir(parents=True)
        (group / old_file).write_text(str(old_value))
        kind = f"cgroup -o $(grep -w {controller} /proc/self/cgroup | cut -d: -f2)"
        inside = group.relative_to(cgroups.ours(controller))
    else:
        inside = "logins"
        (group := lab[name].cgroup / inside).mkdir()
        for above in (lab.cgroups[cgroups.UNIFIED], lab[name].cgroup):
            (above / "cgroup.subtree_control").write_text(f"+{controller}")
        (group / (new_file or old_file)).write_text(str(new_value or old_value))
        kind = "cgroup2"
    as_root(cluster, name, f"mount -t {kind} none /sys/fs/cgroup")
    as_root(cluster, name, f"pgrep -o sshd > /sys/fs/cgroup/{inside}/cgroup.procs")


def hold_port(cluster, name, port, user="bob"):
    cluster.lab[name].start(f"exec /usr/bin/python3 -m http.server --bind :: {port}", user=user)
    poll(lambda: cluster.lab[name].sh(f"ss -Hltn sport = :{port}"), "the server")


def use_tls(cluster, names, days_left=1):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lab")])
    now = datetime.datetime.now(datetime.timezone.utc)
    addresses = [
        x509.IPAddress(ipaddress.ip_address(a)) for a in ("127.0.0.1", *ADDRESSES.values())
    ]
    certificate = (
        x509.CertificateBuilder(
            subject,
            subject,
            key.public_key(),
            1,
            now - datetime.timedelta(9),
            now + datetime.timedelta(days_left),
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), *addresses]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    for name in names:
        cluster.lab[name].write("lab", "tls.crt", certificate.public_bytes(pem).decode())
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        cluster.lab[name].write("lab", "tls.key", private.decode())
        crt = "/home/lab/tls.crt"
        export(
            cluster,
            name,
            RAY_USE_TLS=1,
            RAY_TLS_SERVER_CERT=crt,
            RAY_TLS_CA_CERT=crt,
            RAY_TLS_SERVER_KEY="/home/lab/tls.key",
        )


def fake_nvidia_smi(cluster, name, script):
    cluster.lab[name].write("lab", "bin/nvidia-smi", f"#!/bin/sh\n{script}", 0o755)
    cluster.lab[name].sh("echo 'PATH=~/bin:$PATH' >> .bashrc")


def fake_logind(cluster, name, setting):
    folder = "/etc/systemd/logind.conf.d"
    as_root(
        cluster, name, f"mkdir -p {folder} && printf '[Login]\\n{setting}\\n' > {folder}/lab.conf"
    )
    export(cluster, name, XDG_SESSION_ID=7)
