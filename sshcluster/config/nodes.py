"""The nodes that a cluster file lists: their logins, commands, containers and own settings."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from sshcluster.base.amounts import bytes_of
from sshcluster.base.model import STORE_RESOURCE, ClusterSpec, Container, Login, NodeSpec, Role
from sshcluster.config import hosts
from sshcluster.config.document import VARIABLE, VARIABLE_FIX, Document, Key

T = TypeVar("T")
Section = dict[str, Any]

# Ray's defaults, less the `ray stop` and --autoscaling-config that we would take out again.
DEFAULT_START = {
    "head": ["ulimit -c unlimited; ray start --head --port=6379"],
    "worker": ["ray start --address=$RAY_HEAD_IP:6379"],
}
_SMALLEST_STORE = 75 << 20  # Ray refuses less
_HOSTS_KEY = ("provider", "sshcluster", "hosts")
# As in Ray's example files: YOUR_HEAD_NODE_IP, WORKER_NODE_1_HOSTNAME, YOUR_USERNAME.
_PLACEHOLDER = re.compile(
    r"(?i:your[_-].*|change_?me|todo|x+(\.x+){3}|user_?name)"
    r"|([A-Z\d]+_)+(IP|HOST|HOSTNAME|ADDRESS)_?\d*"
)


def local_path(document: Document, path: str) -> str:
    """A relative path starts from the current folder, as in Ray, or else from the file's."""
    expanded = os.path.expanduser(path)
    here = os.path.join(document.folder, expanded)
    beside = os.path.join(os.path.dirname(document.path), expanded)
    use_beside = not os.path.lexists(here) and os.path.lexists(beside)
    return os.path.abspath(beside if use_beside else here)


def folder_on_node(document: Document, key: Key, section: Section) -> str | None:
    if (written := section.get(str(key[-1]))) is None:
        return None
    path = str(written).strip().rstrip("/")
    if VARIABLE.search(path) or not re.fullmatch(r"~?/[^:\x00-\x1f]+", path):
        fix = "Begin it with / or ~/, and use no variable or colon."
        document.error(key, "is not the path of a folder", fix)
    return path


def parsed(document: Document, key: Key, parse: Callable[[str], T], text: str) -> T | None:
    try:
        return parse(text)
    except ValueError as error:
        is_user = key[-1] in ("ssh_user", "user")
        fix = "Write the name alone." if is_user else "Write it as [user@]host[:port]."
        document.error(key, str(error), VARIABLE_FIX if VARIABLE.search(text) else fix)
        return None


def read_login(document: Document, key: Key, text: str) -> Login | None:
    if login := parsed(document, key, hosts.parse_login, text):
        _check_filled_in(document, key, login.host, login.user or "")
    return login


def _check_filled_in(document: Document, key: Key, *names: str) -> None:
    for name in filter(_PLACEHOLDER.fullmatch, names):
        document.warn(key, f"{name} looks like an unfilled placeholder", "Put in the real one.")


def _check_account(document: Document, key: Key, section: Section, *names: str) -> None:
    """`names` are this section's keys for the user and the private key."""
    user, path = (section.get(name, "") for name in names)
    if user and parsed(document, (*key, names[0]), hosts.check_user, user):
        _check_filled_in(document, (*key, names[0]), user)
    if VARIABLE.search(path) and not os.path.exists(local_path(document, path)):
        fix = "Variables are not expanded here: write the path itself, with ~ for your home."
        document.warn((*key, names[1]), f"there is no file {path}", fix)


def read_nodes(document: Document) -> list[NodeSpec]:
    """The head, then the workers. Only meaningful if the document has no errors afterwards."""
    auth = document.data.get("auth", {})
    _check_account(document, ("auth",), auth, "ssh_user", "ssh_private_key")
    listed = _listed(document)
    settings = _settings_by_host(document, [login.host for _, login in listed])
    containers = {role: _container(document, role) for role in DEFAULT_START}
    repeated = Counter(login.host for _, login in listed)
    nodes = []
    seen: dict[tuple[str, int], Role] = {}
    for key, written in listed:
        role: Role = "head" if key[-1] == "head_ip" else "worker"
        own = settings[written.host]
        login = _login(document, written, own)
        place = (login.host.lower(), login.port or 22)
        if place in seen:
            message = f"{login.host} is listed twice"
            if seen[place] == "head":
                message = f"{login.host} is the head, so it cannot be a worker"
            document.error(key, message, "List each host once; the head runs tasks too.")
        seen.setdefault(place, role)
        name = login.host if repeated[login.host] == 1 else hosts.join_address(login.host, place[1])
        nodes.append(_node(document.data, name, role, login, own, containers[role]))
    return nodes


def unlisted_worker(document: Document, login: Login | None = None) -> NodeSpec:
    """A worker with the settings of "*", and those under its name if it has one."""
    sections = document.settings.get("hosts", {})
    login = login or Login("queue")
    own = sections.get("*", {}) | sections.get(login.host, {})
    login = _login(document, login, own)
    container = _container(document, "worker")
    return _node(document.data, login.host, "worker", login, own, container)


def _listed(document: Document) -> list[tuple[Key, Login]]:
    provider = document.data.get("provider", {})
    entries: list[tuple[Key, str]] = []
    if "head_ip" in provider:
        entries.append((("provider", "head_ip"), provider["head_ip"]))
    for index, entry in enumerate(provider.get("worker_ips", [])):
        key = ("provider", "worker_ips", index)
        entries += [(key, one) for one in parsed(document, key, hosts.expand, entry) or []]
        if len(entries) > hosts.MAX_HOSTS:
            document.error(key, f"more than {hosts.MAX_HOSTS} hosts", "List fewer hosts.")
            return []
    logins = [(key, read_login(document, key, entry)) for key, entry in entries]
    return [(key, login) for key, login in logins if login]


def _settings_by_host(document: Document, names: list[str]) -> dict[str, Section]:
    """ "*" applies first, then the other entries in order; mappings such as `env` merge."""
    merged: dict[str, Section] = {name: {} for name in names}
    sections = document.settings.get("hosts", {})
    submit_host = document.settings.get("scheduler", {}).get("submit_host", "")
    for pattern in sorted(sections, key=lambda pattern: pattern != "*"):
        key = (*_HOSTS_KEY, pattern)
        section = sections[pattern]
        _check_settings(document, key, section)
        meant = names if pattern == "*" else parsed(document, key, hosts.expand, pattern) or []
        matched = [merged[name] for name in meant if name in merged]
        if not matched and pattern != submit_host.rpartition("@")[2].partition(":")[0]:
            document.warn(key, "matches no host in head_ip or worker_ips", "Correct or remove it.")
        for own in matched:
            for name, value in section.items():
                own[name] = own.get(name, {}) | value if isinstance(value, dict) else value
    return merged


def _check_settings(document: Document, key: Key, section: Section) -> None:
    _check_account(document, key, section, "user", "key")
    for name, value in section.get("env", {}).items():
        if re.search(r"\$\{\w+[}:]|(^|:)\$[A-Z_]+($|[:/])", value):
            fix = f"To hand a job a variable of yours, use `sshcluster submit --env {name}`."
            document.warn((*key, "env", name), "is passed as it is written: no $ is expanded", fix)
    store = section.get("object_store_memory")
    if store is not None and (bytes_of(store) or 0) < _SMALLEST_STORE:
        message = "is not a size of 75M or more"
        document.error((*key, "object_store_memory"), message, "For example: 4G.")
    if "jump" in section:
        for hop in section["jump"].split(","):
            read_login(document, (*key, "jump"), hop)
    if "address" in section and not hosts.is_address(section["address"]):
        document.error((*key, "address"), "is not an IP address", "Give one, or use `interface`.")


def _login(document: Document, written: Login, own: Section) -> Login:
    auth = document.data.get("auth", {})
    key = own.get("key") or auth.get("ssh_private_key")
    return replace(
        written,
        user=written.user or own.get("user") or auth.get("ssh_user") or None,
        port=written.port or own.get("port") or auth.get("ssh_port"),
        key=local_path(document, key) if key else None,
        jump=own.get("jump"),
        proxy_command=None if "jump" in own else auth.get("ssh_proxy_command") or None,
    )


def _node(
    data: Section, name: str, role: Role, login: Login, own: Section, container: Container | None
) -> NodeSpec:
    counts = {ray: own[ours] for ours, ray in (("cpus", "CPU"), ("gpus", "GPU")) if ours in own}
    if store := bytes_of(own.get("object_store_memory", "")):
        counts[STORE_RESOURCE] = store
    return NodeSpec(
        name,
        role,
        login,
        initialization=tuple(data.get("initialization_commands", ())),
        setup=(*data.get("setup_commands", ()), *data.get(f"{role}_setup_commands", ())),
        start=tuple(data.get(f"{role}_start_ray_commands") or DEFAULT_START[role]),
        container=container,
        address=own.get("address"),
        interface=own.get("interface"),
        activate=own.get("activate"),
        env=own.get("env", {}),
        resources=own.get("resources", {}) | counts,
        labels=own.get("labels", {}),
        waived=frozenset(own.get("waive", ())),
    )


def _container(document: Document, role: str) -> Container | None:
    docker = document.data.get("docker", {})
    image = docker.get(f"{role}_image") or docker.get("image")
    name = docker.get("container_name")
    if not name and not any(docker.get(key) for key in ("image", "head_image", "worker_image")):
        return None
    if not name:
        document.error(("docker", "container_name"), "is missing", "Name the container.")
    if not re.fullmatch(r"\w[\w.:/@+-]*", image or ""):
        problem = f"{image!r} is not an image's name" if image else "is missing"
        document.error(("docker", "image"), problem, "Set image, or head_image and worker_image.")
    return Container(
        engine="podman" if docker.get("use_podman") else "docker",
        name=name,
        image=image,
        run_options=(*docker.get("run_options", ()), *docker.get(f"{role}_run_options", ())),
        pull=docker.get("pull_before_run", True),
        detect_gpus=not docker.get("disable_automatic_runtime_detection"),
        size_shm=not docker.get("disable_shm_size_detection"),
    )


def named_nodes(spec: ClusterSpec, entries: Iterable[str]) -> tuple[str, ...]:
    """The nodes that these names, ranges and comma lists mean. Raises ValueError."""
    spellings = defaultdict[str, list[str]](list)
    found = []
    for node in spec.nodes:
        for spelling in {node.name, node.login.host, str(node.login)}:
            spellings[spelling].append(node.name)
    spellings.setdefault(spec.head_name, [spec.head.name])
    for name in (name for entry in entries for name in hosts.expand_list(entry)):
        if name not in spellings:
            known = hosts.host_list([node.name for node in spec.nodes])
            queued = ". The workers from the queue cannot be named" if spec.pool else ""
            raise ValueError(f"{name!r} is not a host in the file (those are: {known}){queued}")
        found += spellings[name]
    return tuple(dict.fromkeys(found))
