//! Reads a DSN in either of libpq's forms into its parameters.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use regex::Regex;

pub type Parameters = BTreeMap<String, String>;

/// Several hosts come out as libpq's lists: `host=a,b port=1,2`.
pub fn parse(dsn: &str) -> Option<Parameters> {
    match dsn.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("postgres")) {
        true => from_url(dsn),
        false => from_pairs(dsn),
    }
}

/// A URL parser will not do, since a list of hosts is no valid authority.
fn from_url(dsn: &str) -> Option<Parameters> {
    let url =
        pattern(r"^\w+://(?:([^:/?]*)(?::([^/?]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$").captures(dsn)?;
    let part = |at| url.get(at).map_or("", |part| part.as_str());
    let endpoint = pattern(r"^(?:\[(.*)\]|([^:]*)):?(\d*)$");
    let endpoints = part(3).split(',').map(|text| Some(endpoint.captures(text.trim())?.extract::<2>().1));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        endpoints.map(|parts| parts.map(|[host, port]| (host, port))).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut parameters = Parameters::new();
    let database = part(4).trim_end_matches('/');
    let parts =
        [("user", part(1)), ("password", part(2)), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for (key, text) in parts.into_iter().filter(|(_, text)| !text.is_empty()) {
        parameters.insert(key.into(), percent_decode_str(text).decode_utf8().ok()?.into());
    }
    let query = url::form_urlencoded::parse(part(5).as_bytes());
    parameters.extend(query.map(|(key, value)| (key.to_ascii_lowercase(), value.into())));
    // Such a name is the rest of a password with a bare `?`, which an error must not quote.
    (!parameters.keys().any(|key| key.contains('@'))).then_some(parameters)
}

fn from_pairs(dsn: &str) -> Option<Parameters> {
    let (pair, escape) =
        (pattern(r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)+))"), pattern(r"\\(.)"));
    let pairs = pair.captures_iter(dsn).map(|captures| captures.extract().1);
    let pairs = pairs.map(|[key, value]| (key.to_ascii_lowercase(), escape.replace_all(value, "$1").into()));
    pair.replace_all(dsn, "").is_empty().then(|| pairs.collect())
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}
