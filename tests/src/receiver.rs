use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};

use crate::until;

/// Serves `router` on loopback for the rest of the test, and returns its URL.
pub async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router.layer(DefaultBodyLimit::disable())).into_future());
    url
}

/// The URL of a port that this process holds, and on which nothing listens.
pub fn refusing() -> String {
    static HELD: LazyLock<TcpSocket> = LazyLock::new(|| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket
    });
    format!("http://{}", HELD.local_addr().unwrap())
}

#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body, if it is JSON.
    pub json: Value,
    /// Whether the receiver chose to take it.
    pub accepted: bool,
}

impl Received {
    pub fn id(&self) -> &str {
        self.json["id"]
            .as_str()
            .filter(|_| !self.headers.contains_key("ce-id"))
            .unwrap_or_else(|| self.header("ce-id"))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// With the Standard Webhooks project's own library.
    pub fn is_signed_by(&self, secret: &str) -> bool {
        standardwebhooks::Webhook::new(secret).unwrap().verify(&self.body, &self.headers).is_ok()
    }

    /// Either kind of signature, checked by hand: the Standard Webhooks library takes only UTF-8 bodies.
    pub fn has_hmac_of(&self, secret: &str) -> bool {
        let sign = |key: &[u8], prefix: String| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &[prefix.as_bytes(), &self.body].concat())
        };
        if self.headers.contains_key("x-webhook-signature") {
            let tag = sign(secret.as_bytes(), format!("v1:{}.", self.header("x-webhook-timestamp")));
            return self.header("x-webhook-signature") == format!("v1,sha256={}", hex::encode(tag));
        }
        let key = BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap();
        let tag = sign(&key, format!("{}.{}.", self.header("webhook-id"), self.header("webhook-timestamp")));
        let expected = format!("v1,{}", BASE64_STANDARD.encode(tag));
        self.header("webhook-signature").split(' ').any(|signature| signature == expected)
    }
}

pub enum Answer {
    Status(u16),
    Response(Response),
    /// 200, once [`Receiver::release`] has been called.
    Hold,
    /// A status and the start of a body, and then nothing.
    Stall(u16),
    /// A status and a body without end.
    Flood(u16),
}

type Behaviour = Box<dyn FnMut(&Received) -> Answer + Send>;

struct Shared {
    received: Mutex<Vec<Received>>,
    behaviour: Mutex<Behaviour>,
    released: watch::Sender<bool>,
}

/// A webhook endpoint that records every request.
#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    shared: Arc<Shared>,
}

impl Receiver {
    pub async fn start() -> Self {
        Self::that(|_| Answer::Status(204)).await
    }

    pub async fn that(behaviour: impl FnMut(&Received) -> Answer + Send + 'static) -> Self {
        let behaviour = Mutex::new(Box::new(behaviour) as Behaviour);
        let shared =
            Arc::new(Shared { received: Mutex::default(), behaviour, released: watch::Sender::new(false) });
        Self { url: serve(Router::new().fallback(receive).with_state(shared.clone())).await, shared }
    }

    pub fn behave(&self, behaviour: impl FnMut(&Received) -> Answer + Send + 'static) {
        *self.shared.behaviour.lock() = Box::new(behaviour);
    }

    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }

    pub fn requests(&self) -> Vec<Received> {
        self.shared.received.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.shared.received.lock().len()
    }

    /// The ids of the events that it took, in order and with any repeats.
    pub fn ids(&self) -> Vec<String> {
        self.shared.received.lock().iter().filter(|got| got.accepted).map(|got| got.id().to_owned()).collect()
    }

    /// Waits until it has taken at least `count` distinct events.
    pub async fn events(&self, count: usize) -> Vec<Received> {
        until(&format!("{count} events arrive"), async || BTreeSet::from_iter(self.ids()).len() >= count)
            .await;
        self.requests().into_iter().filter(|got| got.accepted).collect()
    }
}

async fn receive(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let mut received = Received { method, uri, headers, body, json, accepted: false };
    let answer = shared.behaviour.lock()(&received);
    received.accepted = matches!(answer, Answer::Status(200..300) | Answer::Hold);
    shared.received.lock().push(received);

    let status = |code| StatusCode::from_u16(code).unwrap();
    let chunk = Ok::<_, std::convert::Infallible>(Bytes::from_static(&[b'x'; 512]));
    match answer {
        Answer::Status(code) => status(code).into_response(),
        Answer::Response(response) => response,
        Answer::Hold => {
            let _ = shared.released.subscribe().wait_for(|released| *released).await;
            StatusCode::OK.into_response()
        }
        Answer::Stall(code) => {
            (status(code), Body::from_stream(stream::iter([chunk]).chain(stream::pending()))).into_response()
        }
        Answer::Flood(code) => (status(code), Body::from_stream(stream::repeat(chunk))).into_response(),
    }
}
