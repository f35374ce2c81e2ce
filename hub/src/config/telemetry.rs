//! Where and how each signal is exported. The SDK reads the remaining `OTEL_*` variables itself.

use std::{net::SocketAddr, time::Duration};

use regex::Regex;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use url::Url;

use super::{
    Env, Environment, Service,
    env::settings,
    values::{Setting, certificates, choice},
};

choice!(Protocol { Grpc = "grpc", Http = "http/protobuf" | "http" });
choice!(Exporter { Otlp = "otlp", None = "none" });

/// The variables that this file or the SDK obeys, beside the settings below. docs/telemetry.md lists them.
const OBEYED: &str = "(?x)^OTEL_(
    EXPORTER_OTLP_((TRACES|METRICS|LOGS)_)?
        (ENDPOINT|PROTOCOL|INSECURE|CERTIFICATE|CLIENT_CERTIFICATE|CLIENT_KEY|HEADERS|COMPRESSION|TIMEOUT)
    | EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE
    | (TRACES|METRICS|LOGS)_EXPORTER
    | SERVICE_NAME | RESOURCE_ATTRIBUTES | TRACES_SAMPLER(_ARG)? | SPAN_(ATTRIBUTE|EVENT|LINK)_COUNT_LIMIT
    | (BSP|BLRP)_(SCHEDULE_DELAY|EXPORT_TIMEOUT|MAX_QUEUE_SIZE|MAX_EXPORT_BATCH_SIZE)
    | METRIC_EXPORT_(INTERVAL|TIMEOUT)
)$";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

settings!(TelemetrySettings {
    /// Turns on OTLP export. `host:port` means gRPC, without TLS unless a certificate is given.
    /// [More standard variables](telemetry.md#export) apply, also those for one signal.
    endpoint: Option<String> = "OTEL_EXPORTER_OTLP_ENDPOINT" or "",
    /// `grpc` or `http/protobuf`. Unset, it is gRPC for `host:port` and for port 4317, and otherwise HTTP.
    protocol: Option<Protocol> = "OTEL_EXPORTER_OTLP_PROTOCOL" or "",
    /// `true` exports nothing.
    disabled: bool = "OTEL_SDK_DISABLED" or "false",
    /// `false` makes production refuse a collector without TLS. Any other text allows one.
    allow_plaintext: String = "ALLOW_INSECURE_OTEL" or "true",
    /// Serves every metric to Prometheus at `/metrics` on this address, such as `:9090`. It needs no key.
    prometheus: Option<SocketAddr> = "STREAMING_HUB_METRICS_LISTEN_ADDR" or "",
    /// `false` exports traces and logs over OTLP, but no metrics.
    metrics: bool = "STREAMING_HUB_METRICS_ENABLED" or "true",
    /// The `service.name`. Unset, it is `OTEL_SERVICE_NAME` or `streaming-hub`.
    service_name: Option<String> = "OTEL_RESOURCE_SERVICE_NAME" or "",
    /// The `deployment.environment.name`. Unset, it follows `ENVIRONMENT_NAME`.
    deployment: Option<String> = "OTEL_RESOURCE_DEPLOYMENT_ENVIRONMENT" or "",
});

pub struct Export {
    pub url: String,
    pub grpc: bool,
    pub timeout: Duration,
    /// PEM, to trust beside the system's CAs.
    pub ca: Option<Vec<u8>>,
    pub identity: Option<ClientIdentity>,
}

/// What the hub presents to a collector that asks for a certificate. Both are PEM.
pub struct ClientIdentity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub struct TelemetryConfig {
    pub traces: Option<Export>,
    pub metrics: Option<Export>,
    pub logs: Option<Export>,
    pub prometheus: Option<SocketAddr>,
    pub service_name: String,
    pub deployment: String,
    pub instance: String,
}

impl TelemetryConfig {
    pub fn has_metrics(&self) -> bool {
        self.metrics.is_some() || self.prometheus.is_some()
    }

    pub fn read(env: &mut Env, service: &Service, env_name: &str, warnings: &mut Vec<String>) -> Self {
        let settings = TelemetrySettings::read(env);
        let service_name = settings.service_name.as_deref().or(env.get("OTEL_SERVICE_NAME"));
        let service_name = service_name.map(String::from).or(attribute(env, "service.name"));
        let deployment = settings.deployment.clone().or(attribute(env, "deployment.environment.name"));

        let obeyed = Regex::new(OBEYED).expect("a valid pattern");
        let ignored = env.names().filter(|name| name.starts_with("OTEL_") && !obeyed.is_match(name));
        let ignored = ignored.filter(|name| !env.is_setting(name));
        warnings.extend(ignored.map(|name| format!("{name} has no effect: see docs/telemetry.md")));

        let mut export = |name, processor| Signal { env, warnings, name, processor }.export(&settings);
        let (traces, logs) = (export("TRACES", "BSP"), export("LOGS", "BLRP"));
        let metrics = if settings.metrics { export("METRICS", "METRIC") } else { None };
        let needs_tls = service.environment == Environment::Production
            && bool::parse(&settings.allow_plaintext) == Ok(false);
        if needs_tls && [&traces, &metrics, &logs].into_iter().flatten().any(|export| !export.is_tls()) {
            env.problem("ALLOW_INSECURE_OTEL", "is false, so in production the collector needs https://");
        }
        Self {
            service_name: service_name.unwrap_or_else(|| "streaming-hub".into()),
            instance: attribute(env, "service.instance.id")
                .unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            traces,
            metrics,
            logs,
            prometheus: settings.prometheus,
            deployment: deployment.unwrap_or_else(|| env_name.to_owned()),
        }
    }
}

impl Export {
    pub fn is_tls(&self) -> bool {
        self.url.starts_with("https:")
    }
}

/// What the operator gave in `OTEL_RESOURCE_ATTRIBUTES`, which the hub's defaults must not replace.
fn attribute(env: &Env, key: &str) -> Option<String> {
    let mut pairs = env.get("OTEL_RESOURCE_ATTRIBUTES")?.split(',').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.rfind(|(name, _)| name.trim() == key)?;
    Some(percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
}

/// Reads the variables of one of OpenTelemetry's signals: traces, metrics or logs.
struct Signal<'a> {
    env: &'a mut Env,
    warnings: &'a mut Vec<String>,
    name: &'static str,
    /// As in `OTEL_BSP_EXPORT_TIMEOUT`.
    processor: &'static str,
}

impl Signal<'_> {
    fn export(&mut self, settings: &TelemetrySettings) -> Option<Export> {
        let exporter = self.read(&format!("OTEL_{}_EXPORTER", self.name));
        if settings.disabled || exporter == Some(Exporter::None) {
            return None;
        }
        let variable = self.variable("ENDPOINT");
        let endpoint: String =
            if self.env.is_setting(&variable) { settings.endpoint.clone() } else { self.read(&variable) }?;
        let ca = self.file(&self.variable("CERTIFICATE"), certificate_file).map(|(pem, _)| pem);
        let identity = self.identity();
        let has_certificate = ca.is_some() || identity.is_some();

        let has_scheme = endpoint.contains("://");
        let insecure = self.read(&self.variable("INSECURE")).unwrap_or(!has_certificate);
        let scheme = if insecure { "http" } else { "https" };
        // A chart that joins a node's IPv6 address and a port leaves out the brackets.
        let url = match endpoint.rsplit_once(':') {
            _ if has_scheme => endpoint.clone(),
            Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => {
                format!("{scheme}://[{host}]:{port}")
            }
            _ => format!("{scheme}://{endpoint}"),
        };
        let Ok(url) = <Url as Setting>::parse(&url) else {
            self.env.problem(&variable, "must be host:port, or an http:// or https:// URL");
            return None;
        };
        if has_certificate && url.scheme() == "http" {
            self.warn(format!("{variable} has no TLS, so the OTLP certificates have no effect on it"));
        }
        let protocol = self.read(&self.variable("PROTOCOL")).or(settings.protocol);
        let grpc =
            protocol.map_or(!has_scheme || url.port() == Some(4317), |protocol| protocol == Protocol::Grpc);
        // Only the endpoint that all signals share gets a signal's path.
        let url = match grpc || !self.env.is_setting(&variable) {
            true => url.to_string(),
            false => format!("{}/v1/{}", url.as_str().trim_end_matches('/'), self.name.to_lowercase()),
        };
        Some(Export { url, grpc, timeout: self.timeout(), ca, identity })
    }

    /// The name of the signal's own variable for this option if that is set, or else of the shared one.
    fn variable(&self, option: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name);
        if self.env.get(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{option}") }
    }

    fn read<T: Setting>(&mut self, name: &str) -> Option<T> {
        self.env.read(name, "", |_: &Option<T>| Ok(()))
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The SDK's processors do not apply their own timeouts, so the exporter gets the shorter one.
    fn timeout(&mut self) -> Duration {
        let exporter = self.milliseconds(&self.variable("TIMEOUT")).unwrap_or(DEFAULT_TIMEOUT);
        let processor = self.milliseconds(&format!("OTEL_{}_EXPORT_TIMEOUT", self.processor));
        processor.map_or(exporter, |processor| processor.min(exporter))
    }

    /// A bad number is ignored with a warning, as the OpenTelemetry specification asks.
    fn milliseconds(&mut self, name: &str) -> Option<Duration> {
        let number = self.env.get(name)?.parse::<u32>().ok().filter(|number| *number > 0);
        if number.is_none() {
            self.warn(format!("{name} has no effect: it must be a number of milliseconds above 0"));
        }
        number.map(|number| Duration::from_millis(number.into()))
    }

    fn identity(&mut self) -> Option<ClientIdentity> {
        let names = [self.variable("CLIENT_CERTIFICATE"), self.variable("CLIENT_KEY")];
        for (given, other) in [(&names[0], &names[1]), (&names[1], &names[0])] {
            if self.env.get(given).is_some() && self.env.get(other).is_none() {
                self.env.problem(other, format!("is required with {given}"));
            }
        }
        let ((certificate, chain), (key, secret)) =
            self.file(&names[0], certificate_file).zip(self.file(&names[1], key_file))?;
        let provider = CryptoProvider::get_default().expect("`main` installs it");
        if CertifiedKey::from_der(chain, secret, provider).is_err() {
            self.env.problem(&names[1], format!("must be the RSA, ECDSA or Ed25519 key of {}", names[0]));
        }
        Some(ClientIdentity { certificate, key })
    }

    /// The file that a variable names, and what `parse` makes of it.
    fn file<T>(&mut self, name: &str, parse: fn(&[u8]) -> Result<T, String>) -> Option<(Vec<u8>, T)> {
        let pem = std::fs::read(self.env.get(name)?);
        let pem = pem.map_err(|error| format!("must name a file that can be read: {error}"));
        let parsed = pem.and_then(|pem| parse(&pem).map(|parsed| (pem, parsed)));
        self.env.ok(name, parsed)
    }
}

fn certificate_file(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    certificates(pem).ok_or_else(|| "must name a file with a certificate in PEM".into())
}

fn key_file(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| "must name a file with an unencrypted key in PEM".into())
}
