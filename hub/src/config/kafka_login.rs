//! How the hub proves to Kafka who it is: by a password, a client certificate or an OAuth token.

use rdkafka::ClientConfig;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    Env,
    env::settings,
    values::{Pem, Setting, certificates, choice, decode_pem},
};

choice!(Mechanism {
    Scram256 = "SCRAM-SHA-256" | "SHA-256" | "SHA256",
    Scram512 = "SCRAM-SHA-512" | "SHA-512" | "SHA512",
    Plain = "PLAIN",
    OAuth = "OAUTHBEARER"
});

settings!(KafkaLogin {
    /// `SCRAM-SHA-256`, `SCRAM-SHA-512`, `PLAIN` or `OAUTHBEARER`.
    sasl_mechanism: Option<Mechanism> = "STREAMING_HUB_KAFKA_SASL_MECHANISM" or "",
    /// The user, for SCRAM and PLAIN.
    sasl_username: Option<String> = "STREAMING_HUB_KAFKA_SASL_USERNAME" or "",
    /// Its password.
    sasl_password: Option<SecretString> = "STREAMING_HUB_KAFKA_SASL_PASSWORD" or "",
    /// Stands in for `KAFKA_SASL_MECHANISM`, and may be `SHA-256` or `SHA-512`. Without credentials it is ignored.
    scram_mechanism: Option<Mechanism> = "STREAMING_HUB_KAFKA_SCRAM_MECHANISM" or "",
    /// Stands in for `KAFKA_SASL_USERNAME`.
    scram_username: Option<String> = "STREAMING_HUB_KAFKA_SCRAM_USERNAME" or "",
    /// Stands in for `KAFKA_SASL_PASSWORD`.
    scram_password: Option<SecretString> = "STREAMING_HUB_KAFKA_SCRAM_PASSWORD" or "",
    /// A client certificate and its chain, as PEM or PEM in base64.
    certificate: Option<Pem> = "STREAMING_HUB_KAFKA_CLIENT_CERT" or "",
    /// Its key, with no passphrase, as PEM or PEM in base64.
    key: Option<PemKey> = "STREAMING_HUB_KAFKA_CLIENT_KEY" or "",
    /// For `OAUTHBEARER`: where to get a token by the client-credentials grant.
    token_url: Option<Url> = "STREAMING_HUB_KAFKA_OAUTH_TOKEN_URL" or "",
    /// The OAuth client.
    client_id: Option<String> = "STREAMING_HUB_KAFKA_OAUTH_CLIENT_ID" or "",
    /// Its secret.
    client_secret: Option<SecretString> = "STREAMING_HUB_KAFKA_OAUTH_CLIENT_SECRET" or "",
    /// The scopes to ask for, separated by spaces.
    scope: Option<String> = "STREAMING_HUB_KAFKA_OAUTH_SCOPE" or "",
    /// The token endpoint's CA, as PEM or PEM in base64. Unset, the system's CAs are used.
    token_ca: Option<Pem> = "STREAMING_HUB_KAFKA_OAUTH_CA_CERT" or "",
});

impl KafkaLogin {
    fn mechanism(&self) -> Option<Mechanism> {
        // A chart may name the SCRAM mechanism by default and leave the credentials empty.
        self.sasl_mechanism.or(self.scram_mechanism.filter(|_| self.has_credentials()))
    }

    fn username(&self) -> Option<&String> {
        self.sasl_username.as_ref().or(self.scram_username.as_ref())
    }

    fn password(&self) -> Option<&SecretString> {
        self.sasl_password.as_ref().or(self.scram_password.as_ref())
    }

    fn has_credentials(&self) -> bool {
        self.username().is_some() || self.password().is_some()
    }

    pub(super) fn check(&self, env: &mut Env, has_tls: bool, allows_insecure: bool) {
        let mut problem =
            |name: &str, problem: &str| env.problem(&format!("STREAMING_HUB_KAFKA_{name}"), problem);
        let is_oauth = self.mechanism() == Some(Mechanism::OAuth);
        let uses_old_names = self.scram_username.is_some() || self.scram_password.is_some();
        let family = if uses_old_names { "SCRAM" } else { "SASL" };
        for (part, is_given) in
            [("USERNAME", self.username().is_some()), ("PASSWORD", self.password().is_some())]
        {
            if is_given && is_oauth {
                problem(&format!("{family}_{part}"), "has no use with the mechanism OAUTHBEARER");
            } else if !is_given && !is_oauth && (self.mechanism().is_some() || self.has_credentials()) {
                problem(&format!("{family}_{part}"), "is required for SCRAM and PLAIN");
            }
        }
        if self.has_credentials() && self.mechanism().is_none() {
            problem(&format!("{family}_MECHANISM"), "is required beside a user and a password");
        }

        for (name, is_given, is_required) in [
            ("OAUTH_TOKEN_URL", self.token_url.is_some(), true),
            ("OAUTH_CLIENT_ID", self.client_id.is_some(), true),
            ("OAUTH_CLIENT_SECRET", self.client_secret.is_some(), true),
            ("OAUTH_SCOPE", self.scope.is_some(), false),
            ("OAUTH_CA_CERT", self.token_ca.is_some(), false),
        ] {
            if is_given && !is_oauth {
                problem(name, "has no use unless STREAMING_HUB_KAFKA_SASL_MECHANISM=OAUTHBEARER");
            } else if !is_given && is_oauth && is_required {
                problem(name, "is required for OAUTHBEARER");
            }
        }
        if self.token_url.as_ref().is_some_and(|url| url.scheme() != "https") && !allows_insecure {
            let remedy =
                "must be https://, or outside production set STREAMING_HUB_ALLOW_INSECURE_KAFKA=true";
            problem("OAUTH_TOKEN_URL", remedy);
        }

        match (&self.certificate, &self.key) {
            (Some(_), None) => problem("CLIENT_KEY", "is required with STREAMING_HUB_KAFKA_CLIENT_CERT"),
            (None, Some(_)) => problem("CLIENT_CERT", "is required with STREAMING_HUB_KAFKA_CLIENT_KEY"),
            (Some(_), Some(_)) if !has_tls => {
                problem("CLIENT_CERT", "has no use unless STREAMING_HUB_KAFKA_TLS_ENABLED=true");
            }
            (Some(certificate), Some(key)) if key.belongs_to_another(certificate) => {
                problem("CLIENT_KEY", "is not the key of STREAMING_HUB_KAFKA_CLIENT_CERT");
            }
            _ => {}
        }
    }

    pub(super) fn configure(&self, config: &mut ClientConfig) {
        if let Some(mechanism) = self.mechanism() {
            config.set("sasl.mechanism", mechanism.to_string());
        }
        if let (Some(username), Some(password)) = (self.username(), self.password()) {
            config.set("sasl.username", username).set("sasl.password", password.expose_secret());
        }
        if let (Some(Pem(certificate)), Some(PemKey(key))) = (&self.certificate, &self.key) {
            config.set("ssl.certificate.pem", certificate).set("ssl.key.pem", key.expose_secret());
        }
    }
}

#[derive(Clone)]
pub struct PemKey(SecretString);

impl PemKey {
    /// A kind of key that rustls does not know is left for OpenSSL to judge.
    fn belongs_to_another(&self, Pem(certificate): &Pem) -> bool {
        let chain = certificates(certificate.as_bytes()).unwrap_or_default();
        PrivateKeyDer::from_pem_slice(self.0.expose_secret().as_bytes()).is_ok_and(|key| {
            let provider = CryptoProvider::get_default().expect("`main` installs it");
            matches!(CertifiedKey::from_der(chain, key, provider), Err(rustls::Error::InconsistentKeys(_)))
        })
    }
}

impl Setting for PemKey {
    fn parse(text: &str) -> Result<Self, String> {
        let pem = decode_pem(text);
        match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(_) => Ok(Self(pem.into())),
            Err(_) => Err("must be a key in PEM with no passphrase, or that PEM in base64".into()),
        }
    }
}
