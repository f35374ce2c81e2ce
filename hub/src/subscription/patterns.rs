//! The hosts, URLs and attributes that a tenant's rules name.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::parse_url;
use crate::event::is_extension;

/// The name of an attribute that an event can do without.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ExtensionName(String);

impl TryFrom<String> for ExtensionName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let name = text.trim().to_ascii_lowercase();
        if name.is_empty() || name == "data" || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            Err(
                "must be an attribute's name, in letters and digits; a `transform` withholds a field of the data",
            )
        } else if !is_extension(&name) {
            Err(
                "must be an extension: `tenantid` and the attributes that CloudEvents defines cannot be withheld",
            )
        } else {
            Ok(Self(name))
        }
    }
}

impl AsRef<str> for ExtensionName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// A host, every host below a domain, or with `*` alone every host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: String,
    wildcard: bool,
}

impl HostPattern {
    /// `host` is spelled as a parsed URL has it.
    pub fn matches(&self, host: &str) -> bool {
        if self.host == "*" {
            return true;
        }
        let before = host.trim_end_matches('.').strip_suffix(&self.host);
        before.is_some_and(|before| if self.wildcard { before.ends_with('.') } else { before.is_empty() })
    }
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim() == "*" {
            return Ok(Self { host: "*".into(), wildcard: false });
        }
        let text = text.trim().trim_end_matches(['/', '.']);
        let (name, wildcard) = text.strip_prefix("*.").map_or((text, false), |domain| (domain, true));
        let host = name.parse().map(Host::Ipv6).or_else(|_| Host::parse(name)).ok();
        let host = host.filter(|host| !name.contains('*') && (!wildcard || matches!(host, Host::Domain(_))));
        let problem =
            "must be a host such as `hooks.example.com`, or `*.example.com`, with no scheme, port or path";
        Ok(Self { host: host.ok_or(problem)?.to_string(), wildcard })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.wildcard { "*." } else { "" }, self.host)
    }
}

impl TryFrom<String> for HostPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

/// An HTTPS origin and a path on it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UrlPrefix(Url);

impl UrlPrefix {
    /// It goes by whole segments. A path that a server might take for one outside the prefix is not covered.
    pub fn covers(&self, url: &Url) -> bool {
        let rest = url.path().strip_prefix(self.0.path().trim_end_matches('/'));
        let may_climb = |rest: &str| {
            let decoded = percent_decode_str(rest).decode_utf8_lossy();
            decoded.contains("..") || decoded.contains('%')
        };
        url.origin() == self.0.origin()
            && rest.is_some_and(|rest| (rest.is_empty() || rest.starts_with('/')) && !may_climb(rest))
    }
}

impl TryFrom<String> for UrlPrefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Some(parse_url(&text)?)
            .filter(|url| url.scheme() == "https" && url.query().is_none() && !text.contains('*'));
        url.map(Self).ok_or("must begin with https://, and have no query and no `*`".into())
    }
}

impl From<UrlPrefix> for String {
    fn from(UrlPrefix(url): UrlPrefix) -> Self {
        url.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_only_what_is_below_it() {
        let prefix = UrlPrefix::try_from(" https://Bank.example/pix ".to_owned()).unwrap();
        let covers = |url: &str| prefix.covers(&format!("https://{url}").parse().unwrap());
        assert!(
            ["bank.example/pix", "bank.example:443/pix/a?b=..", "bank.example/x/../pix/"]
                .into_iter()
                .all(covers)
        );
        let outside = "bank.example/pixel bank.example/ bank.example:444/pix bank.example.evil.example/pix \
            bank.example/pix/../x bank.example/pix/%2e%2e/x bank.example/pix/..%2fx bank.example/pix/..;/x \
            bank.example/pix/%252e%252e/x";
        assert_eq!(outside.split(' ').find(|url| covers(url)), None);
    }

    #[test]
    fn a_pattern_covers_its_host_or_those_below_its_domain() {
        for (pattern, url, expected) in [
            (" Hooks.Acme.Example./\n", "https://HOOKS.acme.example.:8443/x", true),
            ("acme.example", "https://hooks.acme.example", false),
            ("acme.example", "https://notacme.example", false),
            ("*.acme.example", "https://a.b.acme.example", true),
            ("*.acme.example", "https://acme.example", false),
            ("*.acme.example", "https://evilacme.example", false),
            ("*.acme.example", "https://a.acme.example.evil.example", false),
            ("bücher.example", "https://xn--bcher-kva.example", true),
            ("127.0.0.1", "http://127.1", true),
            (" * ", "https://any.example", true),
            ("::1", "http://[0::1]", true),
        ] {
            let url = Url::parse(url).unwrap();
            let pattern: HostPattern = pattern.parse().unwrap();
            assert_eq!(pattern.matches(url.host_str().unwrap()), expected, "{pattern} {url}");
            assert!(pattern.to_string().parse() == Ok(pattern));
        }
        for bad in ["", "*.", "a.*.b", "https://a.example", "a.example:443", "a.example/x", "*.0.0.1"] {
            assert!(bad.parse::<HostPattern>().is_err(), "{bad}");
        }
    }
}
