"""Workers that come from a scheduler's queue."""
