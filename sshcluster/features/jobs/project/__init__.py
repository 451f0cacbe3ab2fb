"""What `submit` makes of a folder and a command line. It touches no host."""
