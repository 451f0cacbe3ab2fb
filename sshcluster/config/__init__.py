"""Cluster file -> ClusterSpec, and the one place that understands start commands."""
