"""Running one function on many nodes: threads, retries, progress and the report."""
