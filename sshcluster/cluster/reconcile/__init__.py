"""One effect on nodes a file. A step takes what it needs, and returns what happened."""
