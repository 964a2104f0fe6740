//! What a failed handshake means, and what to do about it.

use rustls::{AlertDescription, CertificateError, Error};

const USABLE_KEYS: &str = "its certificate may have a key or a signature that cannot be used: those that can \
    are RSA of 2048 to 8192 bits, ECDSA on P-256 or P-384, and Ed25519, with SHA-256 or longer";

/// Rustls has no variants for these errors of the certificate checker, and gives only their names.
const BY_NAME: [(&str, &str); 4] = [
    // This is what `openssl req -x509` makes by default.
    ("CaUsedAsEndEntity", "a server's own certificate must have CA:FALSE"),
    ("UnsupportedCertVersion", "its certificate must be X.509 version 3, with a subjectAltName"),
    ("UnsupportedCriticalExtension", "its certificate has a critical extension that is not known"),
    ("EndEntityUsedAsCa", "the certificate that signed its own must have CA:TRUE"),
];

pub(crate) fn on(error: &Error) -> Option<&'static str> {
    match error {
        Error::InvalidMessage(_) => Some("it may speak plain HTTP"),
        Error::NoApplicationProtocol
        | Error::AlertReceived(AlertDescription::NoApplicationProtocol) => {
            Some("it does not offer HTTP/1.1, and may speak only HTTP/2")
        }
        Error::AlertReceived(AlertDescription::HandshakeFailure) => Some(
            "it has no cipher or kind of key in common with the bus (a P-521 key is one cause), or it \
             wants a client certificate",
        ),
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            Some("it wants a client certificate, and the bus has none")
        }
        Error::InvalidCertificate(error) => on_certificate(error),
        _ => None,
    }
}

fn on_certificate(error: &CertificateError) -> Option<&'static str> {
    use CertificateError::*;
    match error {
        Expired | ExpiredContext { .. } => Some("its certificate must be renewed"),
        NotValidYet | NotValidYetContext { .. } => Some("its clock, or this one, may be wrong"),
        NotValidForName | NotValidForNameContext { .. } => Some(
            "the host must be in its certificate's subjectAltName, since a common name does not count",
        ),
        InvalidPurpose | InvalidPurposeContext { .. } => {
            Some("its certificate must allow server authentication")
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
        | BadSignature => Some(USABLE_KEYS),
        other => {
            let text = format!("{other:?}");
            BY_NAME.iter().find(|(name, _)| text.contains(name)).map(|(_, advice)| *advice)
        }
    }
}
