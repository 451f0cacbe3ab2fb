"""`submit` and `jobs`: a project goes to the head, runs there, and its results come back."""
