"""Puts a tree of files on nodes, and sends each only the contents that it lacks."""
