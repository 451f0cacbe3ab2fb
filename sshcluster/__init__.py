"""Start, prove and stop a Ray cluster over SSH. The command line is the only public interface."""
