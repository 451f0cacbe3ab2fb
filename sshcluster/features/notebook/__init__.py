"""`notebook`: JupyterLab on the head."""
