"""Pure functions from facts to findings, one topic a file."""
