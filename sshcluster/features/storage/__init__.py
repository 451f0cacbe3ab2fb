"""`storage`: one folder that every node can write to."""
