"""Certificates for the nodes. The served storage always uses them, and with `tls` Ray does too."""
