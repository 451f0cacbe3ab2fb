"""What runs on a node, which of it is ours, and the one judge of its health."""
