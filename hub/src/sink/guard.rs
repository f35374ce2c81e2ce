//! Decides which addresses a tenant may make the hub connect to.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use url::{Host, Url};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// What IANA's special-purpose registries do not call globally reachable, with multicast and the
/// tunnels that carry an IPv4 address. In IPv6, so is everything outside 2000::/3.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("a valid range"))
        .collect()
});

/// Neither names the address: a tenant should not learn what an internal name resolves to.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the address is not public, and the operator has not allowed it (STREAMING_HUB_SINK_ALLOW_CIDRS)"
    )]
    Private,
    #[error("TLS is required: use https:// or amqps://")]
    PlainText,
}

#[derive(Clone, Default)]
pub struct Guard {
    pub allowed: Vec<IpNet>,
    pub allow_everything: bool,
    pub require_tls: bool,
}

impl Guard {
    pub fn check(&self, address: IpAddr, tls: bool) -> Result<(), Refusal> {
        let address = match address.to_canonical() {
            // NAT64 reaches the IPv4 address in the last 32 bits.
            IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from_bits(v6.to_bits() as u32).into()
            }
            address => address,
        };
        if self.allow_everything || self.allowed.iter().any(|range| range.contains(&address)) {
            Ok(())
        } else if SPECIAL.iter().any(|range| range.contains(&address)) {
            Err(Refusal::Private)
        } else if self.require_tls && !tls {
            Err(Refusal::PlainText)
        } else {
            Ok(())
        }
    }

    /// The addresses that pass, or why none does.
    pub fn admit(&self, resolved: Vec<SocketAddr>, tls: bool) -> Result<Vec<SocketAddr>, Refusal> {
        let refusal = resolved.iter().find_map(|address| self.check(address.ip(), tls).err());
        let passed: Vec<_> =
            resolved.into_iter().filter(|address| self.check(address.ip(), tls).is_ok()).collect();
        refusal.filter(|_| passed.is_empty()).map_or(Ok(passed), Err)
    }

    /// A host that is an address never reaches the resolver, so it is checked here.
    pub fn check_literal(&self, url: &Url) -> Result<(), Refusal> {
        let address = match url.host() {
            Some(Host::Ipv4(address)) => Some(address.into()),
            Some(Host::Ipv6(address)) => Some(address.into()),
            // The URL standard takes an IPv4 address for a name, in a scheme that it does not know.
            Some(Host::Domain(name)) => name.parse().ok(),
            None => None,
        };
        address.map_or(Ok(()), |address| self.check(address, is_tls(url)))
    }

    /// Checks what the host resolves to now. A name that does not resolve passes unless it needs an
    /// allowed range: it may be new, or known only to the proxy.
    pub async fn check_url(&self, url: &Url) -> Result<(), Refusal> {
        let Some(name) = url.domain().filter(|_| !self.allow_everything) else {
            return self.check_literal(url);
        };
        match tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await {
            Ok(Ok(resolved)) => self.admit(resolved.collect(), is_tls(url)).map(drop),
            _ if self.require_tls && !is_tls(url) => Err(Refusal::PlainText),
            _ => Ok(()),
        }
    }
}

pub fn is_tls(url: &Url) -> bool {
    matches!(url.scheme(), "https" | "amqps")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(guard: &Guard, url: &str) -> Result<(), Refusal> {
        guard.check_literal(&url.parse().unwrap())
    }

    #[test]
    fn only_global_addresses_pass() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 169.254.169.254 \
            172.31.255.255 192.0.0.8 192.168.0.1 198.19.0.1 203.0.113.9 224.0.0.1 255.255.255.255 [::] [::1] \
            [::ffff:10.0.0.1] [::10.0.0.1] [::ffff:0:a00:1] [64:ff9b::a9fe:a9fe] [64:ff9b:1::1] [2002:a00:1::] \
            [2001::1] [2001:db8::1] [fc00::1] [fd00:ec2::254] [fe80::1] [fec0::1] [ff02::1]";
        for host in private.split(' ') {
            assert_eq!(check(&Guard::default(), &format!("https://{host}")), Err(Refusal::Private), "{host}");
        }
        for host in
            "1.1.1.1 172.32.0.1 100.128.0.1 [2606:4700::1111] [::ffff:1.1.1.1] [64:ff9b::101:101]".split(' ')
        {
            assert_eq!(check(&Guard::default(), &format!("https://{host}")), Ok(()), "{host}");
        }
    }

    #[test]
    fn production_allows_plain_text_only_in_the_operators_ranges() {
        let guard =
            Guard { allowed: vec!["10.1.0.0/16".parse().unwrap()], require_tls: true, ..Guard::default() };
        assert_eq!(check(&guard, "http://10.1.2.3"), Ok(()));
        assert_eq!(check(&guard, "http://[::ffff:10.1.2.3]"), Ok(()));
        assert_eq!(check(&guard, "https://10.2.0.1"), Err(Refusal::Private));
        assert_eq!(check(&guard, "http://1.1.1.1"), Err(Refusal::PlainText));
        assert_eq!(check(&guard, "amqp://1.1.1.1"), Err(Refusal::PlainText));
        assert_eq!(check(&guard, "amqps://1.1.1.1"), Ok(()));
        assert_eq!(check(&guard, "amqps://10.2.0.1"), Err(Refusal::Private));
    }

    #[test]
    fn a_name_keeps_only_its_addresses_that_pass() {
        let [public, private] = ["1.1.1.1:0", "10.0.0.1:0"].map(|address| address.parse().unwrap());
        assert_eq!(Guard::default().admit(vec![private, public], true), Ok(vec![public]));
        assert_eq!(Guard::default().admit(vec![private], true), Err(Refusal::Private));
    }
}
