"""A folder for each thing that a key of the cluster file, or a command, adds to the launcher."""
