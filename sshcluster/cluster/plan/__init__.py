"""Pure: what was observed, the file and a policy -> what to do, and the exit code."""
