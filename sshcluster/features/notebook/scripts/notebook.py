"""notebook.py NAME: becomes JupyterLab, on loopback and with a token, whatever its settings say."""

import os
import sys

from jupyterlab.labapp import LabApp

TOKEN = os.environ["SSHCLUSTER_NOTEBOOK_TOKEN"]
SETTINGS = {
    "ServerApp.ip": "127.0.0.1",
    "ServerApp.port_retries": 50,
    "ServerApp.base_url": "/",
    "ServerApp.certfile": "",
    "ServerApp.keyfile": "",
    "ServerApp.allow_root": True,  # as in most containers
    "ServerApp.open_browser": False,
    "ServerApp.token": TOKEN,  # the name in Jupyter Server 1
    "IdentityProvider.token": TOKEN,
}
sys.argv[1:] = [f"--{name}={value}" for name, value in SETTINGS.items()]
LabApp.launch_instance()
