"""Test hosts: namespaces with a real sshd and real Ray, cut off from every other network."""
