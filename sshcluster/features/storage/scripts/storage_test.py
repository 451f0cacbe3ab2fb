"""The proof that a node can write to the storage. It needs only the standard library."""

import os


def on_node(mark: str) -> None:
    if url := os.environ.get("SSHCLUSTER_STORAGE_URL"):
        import http.client
        import ssl

        scheme, _, address = url.partition("://")
        server = http.client.HTTPConnection(address, timeout=3)
        if scheme == "https":
            files = os.environ["SSHCLUSTER_TLS"]
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(f"{files}/authority.pem")
            context.load_cert_chain(f"{files}/certificate.pem", f"{files}/key.pem")
            server = http.client.HTTPSConnection(address, timeout=5, context=context)
        login = {"Authorization": f"Bearer {os.environ['SSHCLUSTER_STORAGE_SECRET']}"}
        server.request("PUT", f"/storage/{mark}", b"proof", login)
        if (response := server.getresponse()).status != 201:
            raise OSError(response.reason)
    elif folder := os.environ.get("SSHCLUSTER_STORAGE"):
        with open(os.path.join(folder, mark), "wb") as file:
            file.write(b"proof")


def on_head(mark: str) -> None:
    try:
        os.unlink(os.path.join(os.environ["SSHCLUSTER_STORAGE_FOLDER"], mark))
    except OSError:
        raise OSError("the head does not see what it writes") from None
