"""What the hosts of one transfer know each other by."""

import datetime
import hashlib
import secrets
from functools import cache

from sshcluster.content.peer.network import Credential

_OWN_SECRET = secrets.token_hex(32)
# A host's clock may be anything, and it is the key that ends with the transfer.
_FIRST_DAY = datetime.datetime(1970, 1, 1)
_LAST_DAY = datetime.datetime(9999, 12, 31)


@cache
def own_credential() -> Credential:
    """This command's. It is only ever in memory."""
    return credential_from(_OWN_SECRET)


def credential_from(secret: str) -> Credential:
    """Two that are made from one secret accept each other."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    number = int.from_bytes(hashlib.sha256(secret.encode()).digest()[:31], "big")
    key = ec.derive_private_key(1 + number, ec.SECP256R1())
    pem = serialization.Encoding.PEM

    def certificate(subject: str) -> str:
        made = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(_FIRST_DAY)
            .not_valid_after(_LAST_DAY)
            .add_extension(x509.BasicConstraints(subject == "authority", None), critical=True)
        )
        return made.sign(key, hashes.SHA256()).public_bytes(pem).decode()

    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Credential(certificate("authority"), certificate("peer"), private.decode())
