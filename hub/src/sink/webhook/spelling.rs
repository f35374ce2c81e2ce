//! Makes headers' names leave as they were written. HTTP says that case does not matter, and some receivers disagree.

use std::{
    cell::Cell,
    convert::Infallible,
    future::ready,
    sync::{Arc, LazyLock},
};

use futures_util::FutureExt;
use http::{Extensions, Request, Response};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use moka::sync::Cache;

/// The hub's own headers that are usually written with capitals. Standard Webhooks and CloudEvents use lower case.
const USUAL: [&str; 11] = [
    "Accept",
    "Authorization",
    "Content-Length",
    "Content-Type",
    "Host",
    "Proxy-Authorization",
    "User-Agent",
    "X-Webhook-Event",
    "X-Webhook-Signature",
    "X-Webhook-Signature-Next",
    "X-Webhook-Timestamp",
];

/// The extensions that make hyper write these names, and the usual ones, as they are spelled here.
pub fn extensions_for(names: &[String]) -> Arc<Extensions> {
    // A `request` plugin gives its names anew for each request.
    static KNOWN: LazyLock<Cache<Vec<String>, Arc<Extensions>>> = LazyLock::new(|| {
        let bytes =
            |names: &Vec<String>, _: &_| 2048 + 4 * names.iter().map(String::len).sum::<usize>() as u32;
        Cache::builder().max_capacity(1 << 20).weigher(bytes).build()
    });
    KNOWN.get_with_by_ref(names, || parse(names).into())
}

/// hyper keeps these extensions' type private, and gives them only with a request that it has parsed, for a proxy to pass on. So
/// this has it parse one from memory, which it does at the first poll.
fn parse(names: &[String]) -> Extensions {
    let lines =
        String::from_iter(names.iter().map(String::as_str).chain(USUAL).map(|name| format!("{name}: 0\r\n")));
    let head = format!("GET / HTTP/1.1\r\n{lines}\r\n");
    let parsed = Cell::new(Extensions::new());
    let keep = service_fn(|request: Request<_>| {
        parsed.set(request.into_parts().0.extensions);
        ready(Ok::<_, Infallible>(Response::new(String::new())))
    });
    let stream = TokioIo::new(tokio::io::join(head.as_bytes(), Vec::new()));
    let mut server = http1::Builder::new();
    server.preserve_header_case(true).max_headers(256).serve_connection(stream, keep).now_or_never();
    parsed.take()
}
