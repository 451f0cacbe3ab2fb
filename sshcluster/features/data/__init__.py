"""`data`: folders, files and models that every job finds on its node."""
