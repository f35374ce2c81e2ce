//! Accepts connections, within a limit, until the process exits.

use std::{sync::Arc, time::Duration};

use axum::Router;
use http::{HeaderValue, header::CONNECTION};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};
use tower_http::normalize_path::NormalizePath;

use crate::ops::readiness::Readiness;

const MAX_CONNECTIONS: usize = 10_000;

/// Also how long an idle connection is kept: longer than a load balancer's usual minute.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

pub async fn serve(listener: TcpListener, router: Router, readiness: Arc<Readiness>) {
    let routes = TowerToHyperService::new(NormalizePath::trim_trailing_slash(router));
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let (routes, readiness) = (routes.clone(), readiness.clone());
        let service = service_fn(move |request| {
            let (response, readiness) = (routes.call(request), readiness.clone());
            async move {
                let mut response = response.await?;
                // Makes a client with a long-lived connection move to another replica.
                if readiness.is_draining() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        tokio::spawn(async move {
            let mut connection = http1::Builder::new();
            connection.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            let _ = connection.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
