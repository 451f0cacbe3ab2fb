"""Loaded by each Python in the lab. A Ray node starts five, and importing is most of their work."""

import atexit
import gc

# Imports make hardly any garbage, and nothing needs collecting at the exit.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
