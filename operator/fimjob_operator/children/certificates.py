"""A job's credentials for mutual TLS."""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fimjob.cluster.contract import TLS_FILES, TLS_NAME

# A job may stay suspended indefinitely, and only its own pods and the operator trust its CA.
LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(hours=1)


def issue_credentials(now: datetime) -> dict[str, bytes]:
    """Return the files of a job's Secret. The CA's key is discarded, so it cannot sign a second certificate."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority_name = _build_name(f"{TLS_NAME} job authority")

    def sign_certificate(
        name: x509.Name, subject_key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=authority_name,
            subject_name=name,
            public_key=subject_key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now.replace(tzinfo=None) - CLOCK_SKEW,
            not_valid_after=now.replace(tzinfo=None) + LIFETIME,
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    authority = sign_certificate(authority_name, authority_key, x509.BasicConstraints(ca=True, path_length=0))
    certificate = sign_certificate(
        _build_name(TLS_NAME),
        key,
        x509.BasicConstraints(ca=False, path_length=None),
        x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    )
    private_key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return dict(zip(TLS_FILES, (authority, certificate, private_key_pem), strict=True))


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
