//! The AWS SDK over reqwest, and the hub's own AWS identity.

use std::{error::Error, time::Duration};

use aws_config::{
    BehaviorVersion, SdkConfig, environment::EnvironmentVariableRegionProvider, timeout::TimeoutConfig,
};
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
        orchestrator::{HttpRequest, HttpResponse},
        result::ConnectorError,
    },
};
use aws_smithy_types::{body::SdkBody, error::metadata::ProvideErrorMetadata};
use http_body_util::{BodyExt, Limited};
use tokio::sync::OnceCell;

/// A secret is 64 KiB at most, and JSON may spell it in more.
const RESPONSE_BYTES: usize = 256 * 1024;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REASON: usize = 1000;

/// Loaded when a feature first needs it, so a hub that uses no AWS never looks for any.
#[derive(Default)]
pub struct Aws(OnceCell<SdkConfig>);

impl Aws {
    /// The SDK's standard settings, such as `AWS_REGION` and `AWS_ENDPOINT_URL`, with the hub's own
    /// identity. Loading them sends nothing: credentials are looked for when a call is first signed.
    pub async fn config(&self) -> reqwest::Result<&SdkConfig> {
        let load = async || {
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
            let loader = aws_config::defaults(BehaviorVersion::latest())
                .http_client(http_client(client, RESPONSE_BYTES))
                // The default would ask the instance metadata service.
                .region(EnvironmentVariableRegionProvider::new())
                .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build());
            Ok(Box::pin(loader.load()).await)
        };
        self.0.get_or_try_init(load).await
    }
}

/// Why a call with the hub's own identity failed. It may describe that identity, so it is for the log alone.
pub fn reason(error: &(impl ProvideErrorMetadata + Error + 'static)) -> String {
    let causes = std::iter::successors(Some::<&dyn Error>(error), |&cause| cause.source());
    let text = error.message().map(String::from).or_else(|| Some(causes.last()?.to_string()));
    // After the first line, a signature error quotes the request's headers, session token and all.
    text.unwrap_or_default().chars().take_while(|c| *c != '\n').take(LONGEST_REASON).collect()
}

/// Makes the SDK send through `client`.
pub fn http_client(client: reqwest::Client, response_bytes: usize) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        // The SDK counts on these to give up quickly on a metadata service that is not there.
        let timeout =
            settings.read_timeout().map(|read| read + settings.connect_timeout().unwrap_or_default());
        SharedHttpConnector::new(ReqwestConnector { client: client.clone(), timeout, response_bytes })
    })
}

#[derive(Clone, Debug)]
struct ReqwestConnector {
    client: reqwest::Client,
    timeout: Option<Duration>,
    response_bytes: usize,
}

impl HttpConnector for ReqwestConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.clone();
        HttpConnectorFuture::new(async move { connector.exchange(request).await.map_err(ConnectorError::io) })
    }
}

impl ReqwestConnector {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let (head, body) = request.try_into_http1x()?.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut request = reqwest::Request::try_from(http::Request::from_parts(head, body))?;
        *request.timeout_mut() = self.timeout;
        let again = request.try_clone();
        let response = match (self.client.execute(request).await, again) {
            // The server may have closed an idle connection just as it was reused.
            (Err(error), Some(again)) if error.is_request() && !error.is_connect() && !error.is_timeout() => {
                self.client.execute(again).await
            }
            (response, _) => response,
        };
        let (head, body) = http::Response::from(response?).into_parts();
        let body = Limited::new(body, self.response_bytes).collect().await?.to_bytes();
        Ok(http::Response::from_parts(head, SdkBody::from(body)).try_into()?)
    }
}
