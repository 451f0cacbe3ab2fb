"""The program that sends and receives trees on a node. It keeps to Python 3.8 and its library."""
