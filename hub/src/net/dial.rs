//! Connects to whichever of a host's addresses answers first.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, time::timeout};

/// How long an address has to itself before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 16;

/// An address that drops packets costs only its head start. The caller sets the time limit.
pub async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut untried = alternating(addresses).into_iter().take(MOST_ADDRESSES);
    let mut trying = FuturesUnordered::new();
    let mut last_error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        trying.extend(untried.next().map(TcpStream::connect));
        let patience = if untried.len() > 0 { HEAD_START } else { Duration::MAX };
        match timeout(patience, trying.next()).await {
            Ok(Some(Ok(socket))) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

/// IPv4 and IPv6 take turns, since a whole family is often out of reach.
fn alternating(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::from_iter(addresses.iter().map(|address| {
        let of_its_family = &mut seen[usize::from(address.is_ipv6())];
        *of_its_family += 1;
        (*of_its_family, *address)
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_families_take_turns() {
        let [a, b, c, d] = ["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4"].map(|text| text.parse().unwrap());
        assert_eq!(alternating(&[a, b, c, d]), [a, d, b, c]);
    }
}
