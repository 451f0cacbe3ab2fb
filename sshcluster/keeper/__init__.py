"""What stays running on a node with `keep_alive`. It has only the standard library."""
