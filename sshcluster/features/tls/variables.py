"""The variables that tell Ray of our certificates. Running clusters have them."""

from collections.abc import Mapping

FOLDER = "SSHCLUSTER_TLS"  # this node's, with authority.pem, certificate.pem and key.pem
FOR_RAY = "SSHCLUSTER_TLS_RAY"  # set where Ray itself uses them


def for_ray(folder: str) -> dict[str, str]:
    return {
        "RAY_USE_TLS": "1",
        "RAY_TLS_CA_CERT": f"{folder}/authority.pem",
        "RAY_TLS_SERVER_CERT": f"{folder}/certificate.pem",
        "RAY_TLS_SERVER_KEY": f"{folder}/key.pem",
    }


def shared_by_all(variables: Mapping[str, str]) -> list[str]:
    """What nodes have to have in common: the authority's name, and whether Ray uses it."""
    if FOLDER not in variables:
        return []
    return [variables[FOLDER].split("/")[-2], variables.get(FOR_RAY, "")]
