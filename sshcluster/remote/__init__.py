"""Running things on hosts: links, shells, containers, file transfer, deadlines and fan-out."""
