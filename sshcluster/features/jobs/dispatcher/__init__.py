"""The program on the head that starts jobs. It runs in Ray's Python, which may be 3.8."""
