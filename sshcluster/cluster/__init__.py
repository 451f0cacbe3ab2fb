"""The launcher. With no feature at all, it still does up, down, verify and status."""
