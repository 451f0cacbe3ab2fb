"""Lets a large `file_mounts` entry flow through the hosts, as data does."""
