//! Where each signal is exported. The exporters read the remaining `OTEL_*` variables themselves.

use url::Url;

use super::{
    Env,
    env::settings,
    values::{Setting, choice},
};

choice!(Protocol { Grpc = "grpc", Http = "http/protobuf" | "http" });
choice!(Exporter { Otlp = "otlp", None = "none" });

settings!(TelemetrySettings {
    /// Turns on OTLP export. `host:port` means gRPC without TLS. The other standard `OTEL_*`
    /// variables apply too, also those for one signal.
    endpoint: Option<String> = "OTEL_EXPORTER_OTLP_ENDPOINT" or "",
    /// `grpc` or `http/protobuf`. Unset, it is gRPC for `host:port` and for port 4317, and otherwise HTTP.
    protocol: Option<Protocol> = "OTEL_EXPORTER_OTLP_PROTOCOL" or "",
    /// `true` exports nothing.
    disabled: bool = "OTEL_SDK_DISABLED" or "false",
    /// `false` exports traces and logs but no metrics.
    metrics: bool = "STREAMING_HUB_METRICS_ENABLED" or "true",
    /// The `service.name`. Unset, it is `OTEL_SERVICE_NAME` or `streaming-hub`.
    service_name: Option<String> = "OTEL_RESOURCE_SERVICE_NAME" or "",
    /// The `deployment.environment.name`. Unset, it is `ENV_NAME` or `STREAMING_HUB_ENV`.
    deployment: Option<String> = "OTEL_RESOURCE_DEPLOYMENT_ENVIRONMENT" or "",
});

#[derive(Clone)]
pub struct Export {
    pub url: String,
    pub grpc: bool,
    /// The file of `OTEL_EXPORTER_OTLP_CERTIFICATE`.
    pub ca: Option<Vec<u8>>,
}

pub struct Telemetry {
    pub traces: Option<Export>,
    pub metrics: Option<Export>,
    pub logs: Option<Export>,
    pub service_name: String,
    pub deployment: String,
    pub instance: String,
}

impl Telemetry {
    pub fn read(env: &mut Env, env_name: &str) -> Self {
        let settings = TelemetrySettings::read(env);
        let service_name = settings.service_name.as_deref().or(env.get("OTEL_SERVICE_NAME"));
        let service_name = service_name.map(String::from).or(attribute(env, "service.name"));
        let deployment = settings.deployment.clone().or(attribute(env, "deployment.environment.name"));
        Self {
            service_name: service_name.unwrap_or_else(|| "streaming-hub".into()),
            instance: attribute(env, "service.instance.id")
                .unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            traces: export(env, &settings, "TRACES"),
            metrics: export(env, &settings, "METRICS").filter(|_| settings.metrics),
            logs: export(env, &settings, "LOGS"),
            deployment: deployment.unwrap_or_else(|| env_name.to_owned()),
        }
    }
}

/// What the operator gave in `OTEL_RESOURCE_ATTRIBUTES`, which the hub's defaults must not replace.
fn attribute(env: &Env, key: &str) -> Option<String> {
    let mut pairs = env.get("OTEL_RESOURCE_ATTRIBUTES")?.split(',').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.rfind(|(name, _)| name.trim() == key)?;
    Some(percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
}

fn export(env: &mut Env, settings: &TelemetrySettings, signal: &str) -> Option<Export> {
    fn read<T: Setting>(env: &mut Env, name: &str) -> Option<T> {
        env.read(name, "", |_: &Option<T>| Ok(()))
    }
    if settings.disabled || read(env, &format!("OTEL_{signal}_EXPORTER")) == Some(Exporter::None) {
        return None;
    }
    let own_name = format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT");
    let own: Option<String> = read(env, &own_name);
    let endpoint = own.as_ref().or(settings.endpoint.as_ref())?;
    let has_scheme = endpoint.contains("://");
    let scheme = if read(env, "OTEL_EXPORTER_OTLP_INSECURE") == Some(false) { "https" } else { "http" };
    // A chart that joins a node's IPv6 address and a port leaves out the brackets.
    let authority = match endpoint.rsplit_once(':') {
        Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        _ => endpoint.clone(),
    };
    let Ok(url) =
        <Url as Setting>::parse(&if has_scheme { authority } else { format!("{scheme}://{authority}") })
    else {
        let name = if own.is_some() { &own_name } else { "OTEL_EXPORTER_OTLP_ENDPOINT" };
        env.problem(name, "must be host:port, or an http:// or https:// URL");
        return None;
    };
    let protocol = read(env, &format!("OTEL_EXPORTER_OTLP_{signal}_PROTOCOL")).or(settings.protocol);
    let grpc =
        protocol.map_or(!has_scheme || url.port() == Some(4317), |protocol| protocol == Protocol::Grpc);
    let url = match grpc || own.is_some() {
        true => url.to_string(),
        false => format!("{}/v1/{}", url.as_str().trim_end_matches('/'), signal.to_lowercase()),
    };
    const CA: &str = "OTEL_EXPORTER_OTLP_CERTIFICATE";
    let ca = env.get(CA).map(std::fs::read).transpose();
    let ca = ca.map_err(|error| env.problem(CA, format!("cannot be read: {error}"))).ok()?;
    Some(Export { url, grpc, ca })
}
