"""A list of packages -> a lock -> the files of a Python environment. It knows no cluster."""
