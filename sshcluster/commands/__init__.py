"""One file for each command, which puts observations, the plan and steps in order."""
