//! Variables of Lerian's chart and libraries that are not settings of the hub's own.

use regex::Regex;

use super::{Auth, Env};

/// Lerian's name for a setting, and the hub's. If both are set, the hub's is used.
const ALIASES: [(&str, &str); 3] = [
    ("AUTH_CACHE_TTL", "STREAMING_HUB_AUTH_CACHE_TTL"),
    ("SHUTDOWN_DRAIN_DELAY", "STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT"),
    ("SHUTDOWN_TIMEOUT", "STREAMING_HUB_SHUTDOWN_TIMEOUT"),
];

/// A pattern of names, and what the hub does instead.
const WITHOUT_EFFECT: [(&str, &str); 8] = [
    ("LICENSE_(KEY|FILE_PATH)|ORGANIZATION_IDS|IS_DEVELOPMENT", "the hub needs no licence key"),
    ("HEALTH_PORT", "the probes are on STREAMING_HUB_HTTP_LISTEN_ADDR"),
    ("POSTGRES_(HOST|PORT|USER|PASSWORD|DB|SSLMODE)", "the hub reads only STREAMING_HUB_POSTGRES_DSN"),
    (
        "(AGGRESSIVE_|RELAXED_)?RATE_LIMIT_.+|ALLOW_RATELIMIT_.+",
        "STREAMING_HUB_PULL_RATE always applies, and each replica counts alone while Redis is away",
    ),
    ("MULTI_TENANT_.+", "the hub keeps one list of tenants, and no pool for each"),
    ("AUTH_JWT_.+", "only the authorization service checks a token's signature"),
    ("AUTH_(REQUIRED|PRINCIPAL_REQUIRED_WHEN_DISABLED)", "every request needs a credential"),
    ("AUTH_(TIMEOUT|RETRY_MAX|BREAKER_ENABLED)", "the authorization service is asked once, and has 5 s"),
];

pub fn apply_aliases(env: &mut Env) {
    for (theirs, ours) in ALIASES {
        env.alias(ours, theirs);
    }
}

/// Warns of each variable that works in Lerian's hub and not here. Every group must have been read.
pub fn warnings(env: &Env, auth: &Auth) -> Vec<String> {
    let mut warnings = Vec::new();
    for (pattern, instead) in WITHOUT_EFFECT {
        let pattern = Regex::new(&format!("^({pattern})$")).expect("a valid pattern");
        let names = env.names().filter(|name| pattern.is_match(name) && !env.is_setting(name));
        warnings.extend(names.map(|name| format!("{name} has no effect: {instead}")));
    }
    if !auth.enabled {
        return warnings;
    }
    warnings.extend(auth.proxies.problems.iter().map(|problem| format!("TRUSTED_PROXIES: {problem}")));
    if auth.proxies.is_empty() {
        let effect = "so the authorization service may refuse a tenant that has an address allow-list";
        warnings.push(format!("TRUSTED_PROXIES has no range: no caller's address is sent, {effect}"));
    }
    if auth.machine_product && !auth.machine_subjects {
        let name = "AUTH_M2M_PRODUCT_FORWARD_ENABLED";
        warnings.push(format!("{name} has no effect while AUTH_M2M_INVERSION_ENABLED is false"));
    }
    warnings
}
