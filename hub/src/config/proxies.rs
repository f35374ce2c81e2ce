//! Finds the caller's address behind the operator's proxies, by the rules of Lerian's lib-auth.

use std::net::IpAddr;

use http::HeaderMap;
use ipnet::{IpNet, Ipv4Net};

use crate::config::Setting;

/// The setting `TRUSTED_PROXIES`.
#[derive(Clone, Default)]
pub struct TrustedProxies {
    ranges: Vec<IpNet>,
    /// Why each unusable item was left out. Lerian's services share the variable, and start all the same.
    pub problems: Vec<String>,
}

impl Setting for TrustedProxies {
    fn parse(text: &str) -> Result<Self, String> {
        let mut proxies = Self::default();
        for (index, item) in Vec::<String>::parse(text)?.iter().enumerate() {
            match range(item) {
                Ok(range) => proxies.ranges.push(range),
                Err(why) => proxies.problems.push(format!("item {} is left out: it {why}", index + 1)),
            }
        }
        Ok(proxies)
    }
}

fn range(text: &str) -> Result<IpNet, String> {
    let range = IpNet::parse(text)?;
    let range = match (range, range.addr().to_canonical()) {
        // `::ffff:10.0.0.0/104` is 10.0.0.0/8.
        (IpNet::V6(mapped), IpAddr::V4(address)) => {
            Ipv4Net::new_assert(address, mapped.prefix_len().saturating_sub(96)).into()
        }
        _ => range,
    };
    // A range that also covers the callers would let them choose their own address.
    match range.prefix_len() < if range.addr().is_ipv4() { 8 } else { 48 } {
        true => Err("is wider than /8 for IPv4 or /48 for IPv6".into()),
        false => Ok(range),
    }
}

impl TrustedProxies {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The nearest hop that is not a trusted proxy, going from the peer back through `X-Forwarded-For`.
    ///
    /// With no proxies listed the peer may well be one, so there is no answer. Nor is there past a hop
    /// that cannot be read, since the caller may have written whatever comes before it.
    pub fn client(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        if self.is_empty() {
            return None;
        }
        let lines = headers.get_all("x-forwarded-for").iter();
        let forwarded = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(address);
        forwarded
            .chain([Some(peer)])
            .rev()
            .map_while(|hop| Some(hop?.to_canonical()))
            .find(|hop| !self.ranges.iter().any(|range| range.contains(hop)))
    }
}

fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    match text.split_once('%') {
        Some((address, _zone)) => address.parse().ok().map(IpAddr::V6),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn nothing_that_a_caller_writes_changes_its_address() {
        let proxies = TrustedProxies::parse("10.0.0.0/8, fd00::/48").unwrap();
        let forged: [&[u8]; 7] = [b"10.0.0.9", b"198.51.100.1", b"", b",", b"\xff", b"::1%", b"unknown"];
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..2000 {
            let caller = IpAddr::from([203, 0, 113, random.u8(..)]);
            let mut chain = vec![caller];
            let inner = ["10.1.2.3", "fd00::7", "::ffff:10.0.0.1"].map(|hop| hop.parse::<IpAddr>().unwrap());
            chain.extend((0..random.usize(..4)).map(|_| inner[random.usize(..3)]));
            let peer = chain.pop().unwrap();

            let mut hops = Vec::from_iter((0..random.usize(..4)).map(|_| forged[random.usize(..7)].to_vec()));
            hops.extend(chain.iter().map(|hop| hop.to_string().into_bytes()));
            let mut headers = HeaderMap::new();
            for line in hops.chunks(random.usize(1..5)) {
                headers.append("x-forwarded-for", HeaderValue::from_bytes(&line.join(&b", "[..])).unwrap());
            }
            assert_eq!(proxies.client(peer, &headers), Some(caller), "{headers:?}");
        }
    }
}
