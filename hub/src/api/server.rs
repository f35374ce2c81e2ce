//! Accepts connections, within a limit, until the process exits.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo, response::IntoResponse};
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::service::{Service, service_fn};
use hyper_util::{rt, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
};
use tower_http::normalize_path::NormalizePath;

use super::{
    head_limits,
    read_limits::{LARGE_HEADS, Progress, Reader},
};
use crate::{memory, ops::readiness::Readiness, service::Error};

/// Also how long an idle connection is kept: longer than a load balancer's usual minute.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// A client that takes none of its response for this long is cut off, which frees the response's memory.
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT: Duration = Duration::from_secs(75);

/// Connections past the limit. Each gets one prompt answer, so that a full replica does not look dead.
const SPARE_CONNECTIONS: usize = 1024;
const SPARE_HEADER_TIMEOUT: Duration = Duration::from_secs(2);

const FULL: &str = "this replica has all the connections that STREAMING_HUB_HTTP_MAX_CONNECTIONS allows";

/// Each request goes to the router that is current when it arrives.
pub async fn serve(
    listener: TcpListener,
    router: watch::Receiver<Router>,
    readiness: Arc<Readiness>,
    limit: usize,
) {
    let routes =
        move || TowerToHyperService::new(NormalizePath::trim_trailing_slash(router.borrow().clone()));
    let [permits, spares, large_heads] =
        [limit, SPARE_CONNECTIONS, LARGE_HEADS].map(|count| Arc::new(Semaphore::new(count)));
    loop {
        let spare = spares.clone().acquire_owned().await;
        let (mut stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (permit, is_spare) =
            permits.clone().try_acquire_owned().map_or((spare, true), |permit| (Ok(permit), false));
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_TIMEOUT));
        let (routes, readiness) = (routes.clone(), readiness.clone());
        let (progress, large_heads) = (Arc::new(Progress::default()), large_heads.clone());
        let reading = progress.clone();
        let service = service_fn(move |mut request: Request<_>| {
            let progress = progress.clone();
            request.extensions_mut().insert(progress.head_was_read());
            request.extensions_mut().insert(ConnectInfo(peer));
            let is_probe = || matches!(request.uri().path().trim_end_matches('/'), "/healthz" | "/readyz");
            // These may remove what takes the memory.
            let is_relief = || {
                request.method() == http::Method::DELETE
                    || ["/pause", "/suspend"].iter().any(|end| request.uri().path().ends_with(end))
            };
            let refusal = if is_spare {
                Some(FULL)
            } else {
                (memory::is_short() && !is_relief()).then_some(memory::SHORT)
            };
            let response = match refusal.filter(|_| !is_probe()) {
                None => Ok(routes().call(request)),
                Some(refusal) => Err(refusal),
            };
            let readiness = readiness.clone();
            async move {
                let mut response = match response {
                    Ok(response) => response.await?,
                    Err(refusal) => Error::unavailable(refusal).into_response(),
                };
                let had_large_head = progress.response_is_ready();
                // While draining, this makes a client with a long-lived connection move to another replica.
                if had_large_head || refusal.is_some() || readiness.is_draining() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        tokio::spawn(async move {
            let mut connection = hyper::server::conn::http1::Builder::new();
            let timeout = if is_spare { SPARE_HEADER_TIMEOUT } else { HEADER_TIMEOUT };
            connection.timer(rt::TokioTimer::new()).header_read_timeout(timeout);
            connection.max_buf_size(head_limits::MAX_HEAD_BYTES);
            let (reader, writer) = stream.split();
            let mut writer = head_limits::Writer { socket: writer, refusal: None };
            let socket =
                rt::TokioIo::new(tokio::io::join(Reader::new(reader, reading, large_heads), &mut writer));
            memory::unless_shed(connection.serve_connection(socket, service)).await;
            if let Some(status) = writer.refusal {
                head_limits::explain(stream, status).await;
            }
            drop(permit);
        });
    }
}
