import textwrap

import pytest

from sshcluster.base.errors import ConfigError
from sshcluster.config.cluster_file import Overrides, load

HOSTS = "provider: {type: local, head_ip: pc1, worker_ips: [pc2, pc3]}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Text -> spec. A text with no provider gets a plain one, on line 1."""
    monkeypatch.chdir(tmp_path)

    def read(text, **overrides):
        if isinstance(text, str):
            text = textwrap.dedent(text).lstrip("\n")
            text = (text if "provider:" in text else HOSTS + text).encode()
        (tmp_path / "c.yaml").write_bytes(text)
        return load("c.yaml", Overrides(**overrides))

    return read


@pytest.fixture
def refuse(read):
    """Text -> each error as "message | fix"."""

    def refuse(text):
        with pytest.raises(ConfigError) as caught:
            read(text)
        return [f"{f.message} | {f.fix}" for f in caught.value.findings if f.severity == "error"]

    return refuse
