"""rsync's remote shell, run as `rsync_bridge.py FD HOST COMMAND...`.

It hands the command, and rsync's streams themselves, to sshcluster on that descriptor.
"""

import socket
import sys

if __name__ == "__main__":
    sshcluster = socket.socket(fileno=int(sys.argv[1]))
    socket.send_fds(sshcluster, [" ".join(sys.argv[3:]).encode()], [0, 1])
    sshcluster.recv(1)  # rsync expects its remote shell to last as long as the copy
