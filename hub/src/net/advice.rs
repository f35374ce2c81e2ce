//! Says what to change, for those of rustls' errors that say little.

/// How the reader gives a CA and a client certificate for this connection.
pub struct Settings {
    pub ca: &'static str,
    pub client_cert: &'static str,
}

const NOTHING_IN_COMMON: &str = "the server must offer TLS 1.2 or 1.3, with ECDHE on X25519, P-256 or P-384 and AES-GCM or ChaCha20, and have a key that \
    is RSA of 2,048 bits or more, P-256, P-384 or Ed25519, and not P-521";

const REISSUE: &str =
    "issue it again with `subjectAltName=DNS:HOST` among its extensions, as by `openssl x509 -req -extfile`";

/// `cause` is the text of an error from making a TLS connection.
pub fn with_advice(cause: &str, Settings { ca, client_cert }: &Settings) -> String {
    let has = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
    let advice = if has(&["UnknownIssuer"]) {
        format!(
            "if a private CA issued it, put that in {ca}. Otherwise the server may be leaving out an intermediate certificate"
        )
    } else if has(&["CaUsedAsEndEntity"]) {
        format!(
            "the server's certificate is marked as a CA: put that very certificate in {ca}, or issue it again with `basicConstraints=CA:FALSE`"
        )
    } else if has(&["UnsupportedCertVersion"]) {
        format!(
            "a certificate of version 1 is trusted only if it is itself in {ca}. Put it there, or {REISSUE}"
        )
    } else if has(&["is not valid for any names"]) {
        format!("the certificate has no alternative name: {REISSUE}")
    } else if has(&["UnsupportedSignatureAlgorithm", "BadSignature"]) {
        "a certificate is signed with SHA-1, P-521 or RSA of under 2,048 bits, or is not the one that its CA signed: issue it again".into()
    } else if has(&["InvalidContentType"]) {
        "the port may not speak TLS".into()
    } else if has(&["CertificateRequired"]) {
        format!("the server demands a client certificate: give one in {client_cert}")
    } else if has(&["alert: UnknownCA", "alert: BadCertificate"]) {
        format!("the server does not accept the certificate in {client_cert}")
    } else if has(&[
        "HandshakeFailure",
        "ProtocolVersion",
        "InsufficientSecurity",
        "peer is incompatible",
        "handshake eof",
    ]) {
        format!("{NOTHING_IN_COMMON}. Or it demands a client certificate: give one in {client_cert}")
    } else {
        return cause.into();
    };
    format!("{cause}; {advice}")
}
