//! The editor's controls for each kind of sink, and for the delivery policy.

use crate::subscription::Kind;

/// How a member of the document is typed.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Text,
    /// Text for which `""` means the empty text, and a blank means none.
    MaybeEmpty,
    /// Text in which spaces and line breaks count.
    Exact,
    Lines,
    Number,
    Duration,
    Durations,
    List,
    /// An object, as `Name: value` on each line.
    Pairs,
    Tick,
    /// Each is a value and its label.
    Choice(&'static [(&'static str, &'static str)]),
    /// These three never show what is saved, and a blank keeps it.
    Secret,
    SecretLines,
    SecretPairs,
}

pub struct Field {
    pub member: &'static str,
    pub label: &'static str,
    pub input: Input,
    /// A good value, or none. It stands in for a wrong one while the other controls are checked.
    pub example: &'static str,
    pub hint: &'static str,
}

/// When the document has a group's object.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    /// A box with this label is ticked.
    Ticked(&'static str),
    /// Another member has this value.
    Is(&'static str, &'static str),
}

/// The fields of one object: the sink or the policy itself if `member` is empty, or else one inside it.
pub struct Group {
    pub member: &'static str,
    pub when: When,
    pub fields: &'static [Field],
}

impl Group {
    /// The name of its box. `part` is a kind of sink, or `delivery`.
    pub fn control(&self, part: &str) -> String {
        if self.member.is_empty() { part.to_owned() } else { format!("{part}.{}", self.member) }
    }

    /// Its fields, each with its control's name.
    pub fn controls(&self, part: &str) -> impl Iterator<Item = (String, &'static Field)> + use<> {
        let prefix = self.control(part);
        self.fields.iter().map(move |field| (format!("{prefix}.{}", field.member), field))
    }
}

pub fn sink(kind: Kind) -> (&'static str, &'static [Group]) {
    match kind {
        Kind::Webhook => ("Webhook", WEBHOOK),
        Kind::Pull => ("Pull API", PULL),
        Kind::Sqs => ("SQS", SQS),
        Kind::EventBridge => ("EventBridge", EVENTBRIDGE),
        Kind::RabbitMq => ("RabbitMQ", RABBITMQ),
        Kind::Kafka => ("Kafka", KAFKA),
    }
}

macro_rules! group {
    ($member:literal, $when:expr; $($name:literal, $label:literal, $input:expr, $example:literal, $hint:literal;)+) => {{
        #[allow(unused_imports)]
        use {Input::*, When::*};
        let fields = &[$(Field { member: $name, label: $label, input: $input, example: $example, hint: $hint }),+];
        Group { member: $member, when: $when, fields }
    }};
}

pub const DELIVERY: &[Group] = &[group!("", Always;
    "ordering", "Ordering", Choice(&[("none", "None"), ("subject", "By subject"), ("all", "All in order")]), "subject", "";
    "timeout", "Timeout", Duration, "15s", "";
    "max_in_flight", "Sends at once", Number, "32", "";
    "rate_limit", "Sends a second", Number, "", "Empty means no limit.";
    "retry_schedule", "Retry after", Durations, "", "One delay for each retry. After the last, the delivery has failed.";
    "expires_after", "Give up on an event after", Duration, "", "Such as `5m`, for a one-time code. Empty means never.";
)];

const WEBHOOK: &[Group] = &[
    group!("", Always;
        "url", "URL", Text, "https://example.com/hook", "Each event is posted to this address, as JSON.";
        "secret_url", "The URL is a secret: never show it again", Tick, "", "";
        "headers", "Headers", SecretPairs, "", "`Name: value` on each line.";
        "format", "Format", Choice(&[
            ("structured", "The whole event"), ("binary", "The data, with ce- headers"),
            ("data", "The data alone"), ("batch", "A list of whole events"),
        ]), "structured", "";
        "content_type", "Content type", Text, "", "Such as `application/json`, if the receiver parses only that.";
        "signature", "Signature", Choice(&[
            ("standard", "Standard Webhooks"), ("lerian", "Lerian"), ("ed25519", "Ed25519"), ("custom", "Custom"),
        ]), "standard", "";
    ),
    group!("batch", Is("format", "batch");
        "max_events", "Events in a request, at most", Number, "100", "";
        "max_bytes", "Bytes in a request, at most", Number, "1048576", "";
    ),
    group!("signing", Is("signature", "custom");
        "content", "What is signed", Exact, "{timestamp}.{body}", "It may also have `{id}` and `{type}`.";
        "headers", "Signature headers", Pairs, "X-Signature: t={timestamp},v1={signature}", "";
        "algorithm", "HMAC with", Choice(&[("sha256", "SHA-256"), ("sha512", "SHA-512")]), "sha256", "";
        "encoding", "Written in", Choice(&[("hex", "Hex"), ("base64", "Base64")]), "hex", "";
        "separator", "Separator", Exact, "", "While two secrets sign, this goes between their signatures.";
    ),
    group!("oauth2", Ticked("Get a token with OAuth2");
        "token_url", "Token URL", Text, "https://example.com/oauth/token", "";
        "client_id", "Client id", Text, "streaming-hub", "";
        "client_secret", "Client secret", Secret, "secret", "";
        "scopes", "Scopes", List, "", "";
        "params", "More parameters", Pairs, "", "`name: value` on each line.";
        "auth", "Send the id and secret", Choice(&[("basic", "In a header"), ("post", "In the form"), ("certificate", "No secret: use the client certificate")]), "basic", "";
    ),
    Group { when: When::Ticked("Use a client certificate or a private CA"), ..TLS },
];

const TLS: Group = group!("tls", Ticked("Connect with TLS");
    "client_cert", "Client certificate", Lines, "", "PEM, with any intermediate certificates.";
    "client_key", "Private key", SecretLines, "", "PEM, with no passphrase.";
    "ca_cert", "CA certificate", Lines, "", "PEM. It is trusted in place of the public roots.";
);

const PULL: &[Group] = &[group!("", Always;
    "expires_after_idle", "Delete it once unread for", Duration, "", "Such as `7d`. Empty means never.";
)];

const AWS: Group = group!("", Always;
    "region", "Region", Text, "sa-east-1", "";
    "role_arn", "Role", Text, "arn:aws:iam::123456789012:role/events", "Or give the two keys.";
    "access_key_id", "Access key id", Secret, "AKIAEXAMPLE", "";
    "secret_access_key", "Secret access key", Secret, "secret", "";
);

const SQS: &[Group] = &[
    group!("", Always; "queue_url", "Queue", Text, "https://queue.amazonaws.com/123456789012/events", "";),
    AWS,
];

const EVENTBRIDGE: &[Group] = &[group!("", Always; "event_bus", "Event bus", Text, "default", "";), AWS];

const RABBITMQ: &[Group] = &[group!("", Always;
    "url", "Broker", Text, "amqps://user:password@host/vhost", "The user and password are stored sealed, and never shown.";
    "exchange", "Exchange", Text, "events", "";
    "routing_key", "Routing key", MaybeEmpty, "ledger", "Empty means the event's type. `\"\"` is the empty key.";
)];

const KAFKA: &[Group] = &[
    group!("", Always;
        "brokers", "Brokers", List, "kafka.example.com:9093", "";
        "topic", "Topic", Text, "events", "";
    ),
    group!("sasl", Ticked("Log in with SASL");
        "mechanism", "Mechanism", Choice(&[
            ("SCRAM-SHA-256", "SCRAM-SHA-256"), ("SCRAM-SHA-512", "SCRAM-SHA-512"), ("PLAIN", "PLAIN"),
        ]), "PLAIN", "";
        "username", "User", Text, "streaming-hub", "";
        "password", "Password", Secret, "secret", "";
    ),
    TLS,
];
