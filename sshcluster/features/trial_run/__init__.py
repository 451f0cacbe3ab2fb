"""`test`: tries the links, a checkpoint and an all-reduce."""
