"""A certificate authority that is nothing but a secret. Each of its keys follows from that."""

import contextlib
import datetime
import hmac
import ipaddress
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sshcluster.base.credential import Credential

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

# A running Ray cannot load a new certificate, and a lab's clocks may say anything.
_FIRST_DAY = datetime.datetime(1970, 1, 1)
_LAST_DAY = datetime.datetime(9999, 12, 31)
_AUTHORITY = "sshcluster authority"


def issue(secret: str, holder: str = "", names: Iterable[str] = ()) -> Credential:
    """`names` are the addresses and the host names that the holder is reached by."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization

    signer = _key(secret, _AUTHORITY)

    def certify(subject: str, key: "EllipticCurvePrivateKey", names: Iterable[str]) -> str:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={_AUTHORITY}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=key.public_key(),
            # openssl notes this in what a queued job signs, so all nodes' copies have to agree.
            serial_number=1 if key is signer else x509.random_serial_number(),
            not_valid_before=_FIRST_DAY,
            not_valid_after=_LAST_DAY,
        ).add_extension(x509.BasicConstraints(key is signer, None), critical=True)
        if alternatives := list(_general_names(names)):
            builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), False)
        certificate = builder.sign(signer, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()

    key = _key(secret, f"holder {holder}")
    return Credential(certify(_AUTHORITY, signer, ()), certify("sshcluster", key, names), _pem(key))


def authority_key(secret: str) -> str:
    return _pem(_key(secret, _AUTHORITY))


def _key(secret: str, use: str) -> "EllipticCurvePrivateKey":
    from cryptography.hazmat.primitives.asymmetric import ec

    # 31 bytes are always below the curve's order.
    number = int.from_bytes(hmac.digest(secret.encode(), use.encode(), "sha256")[:31], "big")
    return ec.derive_private_key(1 + number, ec.SECP256R1())


def _pem(key: "EllipticCurvePrivateKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _general_names(names: Iterable[str]) -> "Iterator[x509.GeneralName]":
    from cryptography import x509

    for name in filter(None, dict.fromkeys(names)):
        try:
            yield x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            with contextlib.suppress(ValueError):  # Ray cannot use a name that is not ASCII either
                yield x509.DNSName(name)
