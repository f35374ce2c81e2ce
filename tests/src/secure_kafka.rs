//! TLS and SCRAM (RFC 5802) in front of the mock broker, which has neither.

use std::{io, num::NonZeroU32};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Buf;
use ring::{digest, hmac, pbkdf2};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{Authority, Kafka};

const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;

const UNSUPPORTED_MECHANISM: i16 = 33;
const AUTHENTICATION_FAILED: i16 = 58;

const SALT: &[u8] = b"salt for the test";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

#[derive(Clone, Copy)]
pub struct Account {
    /// `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub mechanism: &'static str,
    pub user: &'static str,
    pub password: &'static str,
}

/// Passes on no request but `ApiVersions` until the client has proved that it knows the password.
#[derive(Clone, Copy)]
pub struct SecureKafka {
    pub port: u16,
    broker_port: u16,
    account: Account,
}

impl SecureKafka {
    pub async fn before(kafka: &Kafka, authority: &Authority, account: Account) -> Self {
        let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), authority.acceptor());
        let broker_port = kafka.brokers.rsplit(':').next().unwrap().parse().unwrap();
        let front = Self { port: listener.local_addr().unwrap().port(), broker_port, account };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let _ = client.set_nodelay(true);
                let handshake = acceptor.accept(client);
                tokio::spawn(async move { front.serve(handshake.await?).await });
            }
        });
        front
    }

    async fn serve(self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut broker = TcpStream::connect(("127.0.0.1", self.broker_port)).await?;
        let (mut transcript, mut is_known) = (None, false);
        loop {
            let request = read_frame(&mut client).await?;
            let mut body = &request[..];
            let (api, version, correlation) = (body.get_i16(), body.get_i16(), body.get_i32().to_be_bytes());
            let client_id = body.get_i16().max(0);
            body.advance(client_id as usize);
            let response = match api {
                SASL_HANDSHAKE => {
                    let mechanism = self.account.mechanism;
                    let error = if &body[2..] == mechanism.as_bytes() { 0 } else { UNSUPPORTED_MECHANISM };
                    [&correlation[..], &error.to_be_bytes(), &1_i32.to_be_bytes(), &string(mechanism)]
                        .concat()
                }
                SASL_AUTHENTICATE => {
                    let message = str::from_utf8(&body[4..]).unwrap();
                    let answer = self.account.answer(message, &mut transcript);
                    is_known = answer.as_ref().is_some_and(|answer| answer.starts_with("v="));
                    let (error, why) = match answer {
                        Some(_) => (0, string("")),
                        None => (AUTHENTICATION_FAILED, string("invalid credentials")),
                    };
                    let answer = sized(answer.unwrap_or_default().as_bytes());
                    [&correlation[..], &error.to_be_bytes(), &why, &answer].concat()
                }
                _ if is_known || api == API_VERSIONS => {
                    broker.write_all(&sized(&request)).await?;
                    self.amend(api, version, read_frame(&mut broker).await?)
                }
                _ => return Ok(()),
            };
            client.write_all(&sized(&response)).await?;
            client.flush().await?;
        }
    }

    /// Offers SASL, and gives this front's port wherever the broker gives its own.
    fn amend(self, api: i16, version: i16, mut response: Vec<u8>) -> Vec<u8> {
        if api == API_VERSIONS && response[4..6] == [0, 0] {
            // From version 3, the count is one byte and each entry ends with its tags.
            let (count, tags): (_, &[u8]) = if version < 3 { (9, &[]) } else { (6, &[0]) };
            response[count] += 2;
            for entry in [[SASL_HANDSHAKE, 0, 1], [SASL_AUTHENTICATE, 0, 0]] {
                response.splice(
                    count + 1..count + 1,
                    [entry.map(i16::to_be_bytes).as_flattened(), tags].concat(),
                );
            }
        } else if api == METADATA || api == FIND_COORDINATOR {
            let [inner, outer] = [self.broker_port, self.port]
                .map(|port| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat());
            while let Some(at) = response.windows(inner.len()).position(|bytes| bytes == inner) {
                response[at..at + inner.len()].copy_from_slice(&outer);
            }
        }
        response
    }
}

impl Account {
    /// The server's next message, or `None` for a refusal. `transcript` has the two first messages.
    fn answer(self, message: &str, transcript: &mut Option<String>) -> Option<String> {
        let Some(opening) = transcript.take() else {
            let bare = message.strip_prefix("n,,")?;
            let nonce = bare.strip_prefix(&format!("n={},r=", self.user))?;
            let challenge = format!("r={nonce}server,s={},i={ITERATIONS}", BASE64_STANDARD.encode(SALT));
            *transcript = Some(format!("{bare},{challenge}"));
            return Some(challenge);
        };
        let (derivation, mac) = match self.mechanism {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, ITERATIONS, SALT, self.password.as_bytes(), &mut salted);

        let (closing, proof) = message.rsplit_once(",p=")?;
        let (signed, client_key) = (format!("{opening},{closing}"), sign(&salted, "Client Key"));
        let signature = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &signed);
        let expected: Vec<u8> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let verifier = BASE64_STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &signed));
        (proof == BASE64_STANDARD.encode(expected)).then(|| format!("v={verifier}"))
    }
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
