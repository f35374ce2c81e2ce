//! What the mock broker lacks, in front of it: TLS, SCRAM and `DescribeConfigs`.

use std::io;

use bytes::Buf;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{Account, Authority, Kafka};

const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const DESCRIBE_CONFIGS: i16 = 32;
const SASL_AUTHENTICATE: i16 = 36;

const UNSUPPORTED_MECHANISM: i16 = 33;
const AUTHENTICATION_FAILED: i16 = 58;

#[derive(Clone, Copy)]
pub struct KafkaFront {
    pub port: u16,
    broker_port: u16,
    account: Option<Account>,
}

impl KafkaFront {
    async fn bind(kafka: &Kafka, account: Option<Account>) -> (Self, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let broker_port = kafka.brokers.rsplit(':').next().unwrap().parse().unwrap();
        (Self { port: listener.local_addr().unwrap().port(), broker_port, account }, listener)
    }

    /// In plain text. It says that every topic keeps 5 MiB, as the mock broker does.
    pub async fn describing(kafka: &Kafka) -> Self {
        let (front, listener) = Self::bind(kafka, None).await;
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(front.serve(client));
            }
        });
        front
    }

    /// Passes on no request but `ApiVersions` until the client has proved that it knows the password.
    pub async fn securing(kafka: &Kafka, authority: &Authority, account: Account) -> Self {
        let ((front, listener), acceptor) = (Self::bind(kafka, Some(account)).await, authority.acceptor());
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
        let (mut transcript, mut is_known) = (None, self.account.is_none());
        loop {
            let request = read_frame(&mut client).await?;
            let mut body = &request[..];
            let (api, version, correlation) = (body.get_i16(), body.get_i16(), body.get_i32().to_be_bytes());
            let client_id = body.get_i16().max(0);
            body.advance(client_id as usize);
            let response = match api {
                SASL_HANDSHAKE => {
                    let mechanism = self.account.unwrap().mechanism;
                    let error = if &body[2..] == mechanism.as_bytes() { 0 } else { UNSUPPORTED_MECHANISM };
                    [&correlation[..], &error.to_be_bytes(), &1_i32.to_be_bytes(), &string(mechanism)]
                        .concat()
                }
                SASL_AUTHENTICATE => {
                    let message = str::from_utf8(&body[4..]).unwrap();
                    let answer = self.account.unwrap().answer(message, &mut transcript);
                    is_known = answer.as_ref().is_some_and(|answer| answer.starts_with("v="));
                    let (error, why) = match answer {
                        Some(_) => (0, string("")),
                        None => (AUTHENTICATION_FAILED, string("invalid credentials")),
                    };
                    let answer = sized(answer.unwrap_or_default().as_bytes());
                    [&correlation[..], &error.to_be_bytes(), &why, &answer].concat()
                }
                DESCRIBE_CONFIGS => [&correlation[..], &describe(body)].concat(),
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

    /// Offers those calls, and gives this front's port wherever the broker gives its own.
    fn amend(self, api: i16, version: i16, mut response: Vec<u8>) -> Vec<u8> {
        if api == API_VERSIONS && response[4..6] == [0, 0] {
            // From version 3, the count is one byte and each entry ends with its tags.
            let (count, tags): (_, &[u8]) = if version < 3 { (9, &[]) } else { (6, &[0]) };
            response[count] += 3;
            for entry in [[SASL_HANDSHAKE, 0, 1], [SASL_AUTHENTICATE, 0, 0], [DESCRIBE_CONFIGS, 0, 0]] {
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

/// Version 0, for requests that ask for all of each topic's settings.
fn describe(mut request: &[u8]) -> Vec<u8> {
    let count = request.get_i32();
    let mut response = [0, count].map(i32::to_be_bytes).concat();
    for _ in 0..count {
        let (kind, length) = (request.get_u8(), request.get_i16() as usize);
        let topic = string(str::from_utf8(&request[..length]).unwrap());
        request.advance(length + 4);
        response.extend([&[0, 0][..], &string(""), &[kind], &topic, &2_i32.to_be_bytes()].concat());
        for (name, value) in [("retention.ms", "-1"), ("retention.bytes", "5242880")] {
            response.extend([string(name), string(value), vec![0; 3]].concat());
        }
    }
    response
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
