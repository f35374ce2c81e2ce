//! The one Apache Kafka that tests share. Beside its plaintext listener, on which anything is allowed, it
//! has one for SASL over TLS and one for client certificates, and it enforces ACLs.

use std::{
    io::{Read, Write},
    net::TcpStream,
    ops::Deref,
    sync::LazyLock,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};

use crate::{ApacheKafka, Authority, json, kafka_apache::Extras, scratch, server::free_port};

pub struct SharedKafka {
    pub broker: ApacheKafka,
    /// The address for SCRAM, PLAIN and OAUTHBEARER.
    pub sasl: String,
    /// The address that asks for a client certificate.
    pub mutual_tls: String,
    /// Issued the broker's certificate.
    pub server: Authority,
    /// Issued a client certificate that the broker accepts.
    pub client: Authority,
    token_key: EcdsaKeyPair,
}

/// Kafka's codes for the kinds of resource.
#[derive(Clone, Copy)]
pub enum AclResource {
    Topic = 2,
    Group = 3,
}

/// Kafka's codes for operations.
#[derive(Clone, Copy)]
pub enum AclOperation {
    Read = 3,
    Describe = 8,
    DescribeConfigs = 10,
}

pub type Acl<'a> = (AclOperation, AclResource, &'a str);

impl SharedKafka {
    /// May do anything, by any mechanism.
    pub const USER: &str = "hub";
    /// May do only what [`Self::grant`] allows. It logs in with PLAIN.
    pub const LIMITED_USER: &str = "limited";
    pub const PASSWORD: &str = "hush =pw";

    /// Starts it on first use. A test names its own topics and groups, and never stops the broker.
    pub fn get() -> &'static Self {
        static SHARED: LazyLock<SharedKafka> = LazyLock::new(|| {
            let start = || tokio::runtime::Runtime::new().unwrap().block_on(SharedKafka::start());
            std::thread::spawn(start).join().unwrap()
        });
        &SHARED
    }

    /// One of the caller's own, which it may stop.
    pub async fn start() -> Self {
        let (dir, server, client) = (scratch(), Authority::generate(), Authority::generate());
        let [sasl, mutual_tls] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));

        let random = SystemRandom::new();
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        let token_key = EcdsaKeyPair::from_pkcs8(&ES256, pkcs8.as_ref(), &random).unwrap();
        let (x, y) = token_key.public_key().as_ref()[1..].split_at(32);
        let key =
            json!({"kty": "EC", "crv": "P-256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y)});
        std::fs::write(dir.path().join("jwks.json"), json!({"keys": [key]}).to_string()).unwrap();
        let jwks = format!("file://{}/jwks.json", dir.path().display());

        let [key, certificate, client_ca] =
            [&server.key, &server.certificate, &client.ca].map(|pem| pem.replace('\n', " "));
        let (user, limited, password) = (Self::USER, Self::LIMITED_USER, Self::PASSWORD);
        let (sasl_ssl, security) = ("listener.name.sasl_ssl", "org.apache.kafka.common.security");
        let settings = format!(
            r#"
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:{user}
            ssl.principal.mapping.rules=RULE:^.*$/{user}/
            ssl.keystore.type=PEM
            ssl.keystore.key={key}
            ssl.keystore.certificate.chain={certificate}
            ssl.truststore.type=PEM
            ssl.truststore.certificates={client_ca}
            listener.name.ssl.ssl.client.auth=required
            sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,PLAIN,OAUTHBEARER
            {sasl_ssl}.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
            {sasl_ssl}.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            {sasl_ssl}.plain.sasl.jaas.config={security}.plain.PlainLoginModule required \
                user_{user}="{password}" user_{limited}="{password}";
            {sasl_ssl}.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
            {sasl_ssl}.oauthbearer.sasl.server.callback.handler.class=\
                {security}.oauthbearer.OAuthBearerValidatorCallbackHandler
            {sasl_ssl}.oauthbearer.connections.max.reauth.ms=3600000
            sasl.oauthbearer.jwks.endpoint.url={jwks}
            sasl.oauthbearer.expected.audience=kafka
            "#
        );
        let scram = |bits| format!(r#"--add-scram=SCRAM-SHA-{bits}=[name={user},password="{password}"]"#);
        let extras = Extras {
            listeners: format!(",SASL_SSL://{sasl},SSL://{mutual_tls}"),
            settings,
            format_options: vec![scram(256), scram(512)],
            jvm_options: vec![format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={jwks}")],
        };
        let broker = ApacheKafka::start_with(dir, extras).await;
        broker.clean_up_at_exit();
        Self { broker, sasl, mutual_tls, server, client, token_key }
    }

    /// A signed JWT for [`Self::USER`]. The broker ends a session when its token expires.
    pub fn token(&self, lifetime: Duration) -> String {
        let now = chrono::Utc::now().timestamp();
        let claims =
            json!({"sub": Self::USER, "aud": "kafka", "iat": now, "exp": now + lifetime.as_secs() as i64});
        let signed =
            [json!({"alg": "ES256", "kid": "1"}), claims].map(|part| BASE64.encode(part.to_string()));
        let signed = signed.join(".");
        let signature = self.token_key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }

    pub fn grant(&self, acl: Acl<'_>) {
        self.change_acl(30, acl);
    }

    pub fn revoke(&self, acl: Acl<'_>) {
        self.change_acl(31, acl);
    }

    /// The Rust client has no call for ACLs. Version 1 of `CreateAcls` (30) and of `DeleteAcls` (31) have the
    /// same fields.
    fn change_acl(&self, api: i16, (operation, resource, name): Acl<'_>) {
        const LITERAL: u8 = 3;
        const ALLOW: u8 = 3;
        let string = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
        let (version, correlation, count) = (1_i16.to_be_bytes(), [0; 4], 1_i32.to_be_bytes());
        let request = [
            &[&api.to_be_bytes()[..], &version, &correlation, &string("tests"), &count].concat()[..],
            &[resource as u8],
            &string(name),
            &[LITERAL],
            &string(&format!("User:{}", Self::LIMITED_USER)),
            &string("*"),
            &[operation as u8, ALLOW],
        ]
        .concat();
        let mut socket = TcpStream::connect(&self.brokers).unwrap();
        socket.write_all(&[&(request.len() as i32).to_be_bytes(), &request[..]].concat()).unwrap();
        // The size, the correlation id, the throttle time and the count come before the error code.
        let mut answer = [0; 18];
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(answer[16..], [0, 0], "the broker did not change the ACL");
    }
}

impl Deref for SharedKafka {
    type Target = ApacheKafka;

    fn deref(&self) -> &ApacheKafka {
        &self.broker
    }
}
