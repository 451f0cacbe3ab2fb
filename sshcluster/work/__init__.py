"""Using a cluster: commands, terminals, jobs, files, logs and the dashboard."""
