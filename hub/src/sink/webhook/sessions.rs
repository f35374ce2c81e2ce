//! A TLS session for each identity and host, with which the next connection skips most of the handshake.
//!
//! rustls' own store bounds only the number of hosts, and a host chooses how large its sessions are.

use std::{
    fmt,
    io::{Cursor, Write},
    sync::Arc,
};

use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use rustls::{
    NamedGroup,
    client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue},
    pki_types::ServerName,
};

use super::pool::Key;

const MOST_BYTES: u64 = 16 << 20;
/// A session with more than this in its ticket and certificates is not kept.
const SESSION_BYTES: usize = 16 << 10;
const MOST_HINTS: u64 = 4096;

#[derive(Clone)]
enum Session {
    Tls12(Tls12ClientSessionValue),
    /// It may be used once.
    Tls13(Arc<Mutex<Option<Tls13ClientSessionValue>>>),
    TooLarge,
}

/// One identity's part of the sessions.
#[derive(Clone)]
pub struct Sessions {
    identity: Key,
    /// Each with its size.
    sessions: Cache<(Key, ServerName<'static>), (Session, u32)>,
    key_exchanges: Cache<ServerName<'static>, NamedGroup>,
}

impl Sessions {
    pub fn new() -> Self {
        let sessions = Cache::builder().eviction_policy(EvictionPolicy::lru()).max_capacity(MOST_BYTES);
        Self {
            identity: Key::default(),
            sessions: sessions.weigher(|_, (_, size)| *size).build(),
            key_exchanges: Cache::new(MOST_HINTS),
        }
    }

    pub fn of(&self, identity: Key) -> Self {
        Self { identity, ..self.clone() }
    }

    fn get(&self, host: &ServerName<'_>) -> Option<Session> {
        self.sessions.get(&(self.identity, host.to_owned())).map(|(session, _)| session)
    }

    /// rustls shows a session's ticket and certificates only in its `Debug` form, at two digits for each byte.
    fn insert<S: fmt::Debug>(&self, host: ServerName<'static>, session: S, wrap: fn(S) -> Session) {
        let mut text = Cursor::new([0; 2 * SESSION_BYTES]);
        let (session, size) = match write!(text, "{session:?}") {
            Ok(()) => (wrap(session), text.position() as u32 / 2),
            Err(_) => (Session::TooLarge, 0),
        };
        self.sessions.insert((self.identity, host), (session, 512 + size));
    }
}

impl ClientSessionStore for Sessions {
    fn set_kx_hint(&self, host: ServerName<'static>, group: NamedGroup) {
        self.key_exchanges.insert(host, group);
    }

    fn kx_hint(&self, host: &ServerName<'_>) -> Option<NamedGroup> {
        self.key_exchanges.get(&host.to_owned())
    }

    fn set_tls12_session(&self, host: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.insert(host, session, Session::Tls12);
    }

    fn tls12_session(&self, host: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        let Session::Tls12(session) = self.get(host)? else { return None };
        Some(session)
    }

    fn remove_tls12_session(&self, host: &ServerName<'static>) {
        self.sessions.invalidate(&(self.identity, host.clone()));
    }

    fn insert_tls13_ticket(&self, host: ServerName<'static>, session: Tls13ClientSessionValue) {
        // A host may send any number of tickets, and measuring one takes time.
        match self.get(&host) {
            Some(Session::TooLarge) => {}
            Some(Session::Tls13(kept)) if kept.lock().is_some() => {}
            _ => self.insert(host, session, |session| Session::Tls13(Arc::new(Mutex::new(Some(session))))),
        }
    }

    fn take_tls13_ticket(&self, host: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let Session::Tls13(session) = self.get(host)? else { return None };
        session.lock().take()
    }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sessions")
    }
}
