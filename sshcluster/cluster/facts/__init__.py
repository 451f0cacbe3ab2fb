"""Scripts that run on nodes (in scripts/), and the typed facts that their answers become.

What `down` needs is in bash, so that it works when the environment no longer does.
"""
