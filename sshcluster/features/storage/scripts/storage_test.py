"""The proof that a node can write to the storage. It needs only the standard library."""

import os


def on_node(mark: str) -> None:
    if url := os.environ.get("SSHCLUSTER_STORAGE_URL"):
        import http.client

        server = http.client.HTTPConnection(url[len("http://") :], timeout=3)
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
