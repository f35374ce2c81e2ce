//! How each type of setting is written.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::SecretString;
use url::Url;

use crate::{
    subscription::{Broker, PluginName},
    tenant::{TenantId, vault::Key},
    time::duration::Span,
};

pub trait Setting: Sized {
    fn parse(text: &str) -> Result<Self, String>;
}

impl<T: Setting> Setting for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
        items
            .enumerate()
            .map(|(at, item)| T::parse(item).map_err(|why| format!("item {} {why}", at + 1)))
            .collect()
    }
}

macro_rules! parse_with {
    ($($type:ty: $parse:expr;)+) => {$(
        impl Setting for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text)
            }
        }
    )+};
}

parse_with! {
    String: |text| Ok(text.into());
    SecretString: |text| Ok(text.into());
    PathBuf: |text| Ok(text.into());
    TenantId: str::parse;
    PluginName: str::parse;
    Broker: str::parse;
    Duration: |text| text.parse().map(|Span(duration)| duration);
    u32: |text| text.parse().map_err(|_| "must be a whole number".into());
    u64: |text| text.parse().map_err(|_| "must be a whole number".into());
    usize: |text| text.parse().map_err(|_| "must be a whole number".into());
    bool: |text| match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err("must be true or false".into()),
    };
    IpNet: |text| {
        let single = || text.parse::<IpAddr>().map(Self::from);
        text.parse().or_else(|_| single()).map_err(|_| "must be a range such as 10.0.0.0/8".into())
    };
    Url: |text| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| "must be an http:// or https:// URL".into())
    };
    SocketAddr: |text| {
        let address = match text.trim_start_matches(':').parse::<u16>() {
            Ok(port) => Some(Self::from(([0; 4], port))),
            Err(_) => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
        };
        address.ok_or_else(|| "must be host:port or :port".into())
    };
    Key: |text| {
        let bytes = hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(text).ok());
        let key = bytes.and_then(|bytes| Key::new(&bytes));
        key.ok_or_else(|| "must be 32 bytes in base64 or hex; make one with `openssl rand -base64 32`".into())
    };
}

/// A scheme, a host and perhaps a port, with no slash after them.
#[derive(Clone)]
pub struct Origin(pub String);

impl Setting for Origin {
    fn parse(text: &str) -> Result<Self, String> {
        let url = <Url as Setting>::parse(text)?;
        let origin = url.origin().ascii_serialization();
        // It goes into a header, where a `;` would begin another directive.
        let is_bare = url.as_str() == format!("{origin}/") && !origin.contains([';', '\'']);
        is_bare
            .then_some(Self(origin))
            .ok_or("must be an origin such as https://app.example.com, with no path".into())
    }
}

/// Takes PEM, or PEM in base64.
pub(super) fn decode_pem(text: &str) -> String {
    let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
    decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| text.into())
}

/// Certificates, given as PEM or as PEM in base64.
#[derive(Clone)]
pub struct Pem(pub String);

impl Setting for Pem {
    fn parse(text: &str) -> Result<Self, String> {
        let pem = decode_pem(text);
        certificates(pem.as_bytes()).ok_or("must be a certificate in PEM, or that PEM in base64")?;
        Ok(Self(pem))
    }
}

/// `None` unless there is at least one, and all can be read.
pub(super) fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty())
}

/// Declares an enum that is written as one of a few words, in any case.
macro_rules! choice {
    ($name:ident { $($variant:ident = $word:literal $(| $alias:literal)*),+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $name { $($variant),+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }

        impl $crate::config::values::Setting for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $(if [$word $(, $alias)*].iter().any(|word| text.eq_ignore_ascii_case(word)) {
                    return Ok(Self::$variant);
                })+
                Err(format!("must be one of {}", [$($word),+].join(", ")))
            }
        }
    };
}
pub(super) use choice;
