"""NVIDIA cards that colleagues use too: which are free, and who is on each."""
