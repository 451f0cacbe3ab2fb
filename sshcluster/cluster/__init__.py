"""Observe the hosts, decide what each needs, do it, observe again."""
