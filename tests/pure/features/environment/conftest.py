import os

import pytest

from tests.pure.features.environment.made_up import Laptop


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    laptop = Laptop(tmp_path)
    variables = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": laptop.public.url,
        "CONDA_CHANNEL_ALIAS": tmp_path.as_uri(),
    }
    monkeypatch.setattr(os, "environ", variables)
    return laptop
