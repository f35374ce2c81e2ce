use crate::{
    Setup, scratch,
    server::{Server, installed},
};

/// moto, which stands in for SQS, EventBridge, STS and Secrets Manager.
pub struct Moto {
    pub url: String,
    _server: Server,
    _dir: tempfile::TempDir,
}

impl Moto {
    pub const REGION: &str = "us-east-1";
    pub const ACCOUNT: &str = "123456789012";
    /// The access key of the hub's own identity.
    pub const HUB_KEY: &str = "AKIAHUBOWNIDENTITY00";

    pub async fn start() -> Self {
        let dir = scratch();
        let mut server = Server::start(&installed("moto/bin/moto_server"), dir.path(), |command| {
            command.args(["-H", "127.0.0.1", "-p", "0"]).env("AWS_EC2_METADATA_DISABLED", "true")
        });
        Self { url: server.printed("Running on ").await, _server: server, _dir: dir }
    }

    /// Calls an action of a service that speaks JSON, such as `secretsmanager.CreateSecret`.
    pub async fn call(&self, service: &str, target: &str, input: crate::Value) -> crate::Value {
        let credential = format!("AKIATEST/20260101/{}/{service}/aws4_request", Self::REGION);
        crate::tls::install_provider();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client
            .post(&self.url)
            // moto finds the service and the region here, and checks no signature.
            .header("authorization", format!("AWS4-HMAC-SHA256 Credential={credential}, Signature=0"))
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", target);
        crate::Reply::to(request.body(input.to_string())).await.expect(200)
    }
}

impl Setup {
    /// Gives the hub a dummy AWS identity, and sends all its AWS calls to `endpoint`.
    pub fn with_aws(self, endpoint: &str) -> Self {
        self.with_plain("AWS_ENDPOINT_URL", endpoint)
            .with_plain("AWS_REGION", Moto::REGION)
            .with_plain("AWS_ACCESS_KEY_ID", Moto::HUB_KEY)
            .with_plain("AWS_SECRET_ACCESS_KEY", "hub-secret-access-key")
            .with_plain("AWS_EC2_METADATA_DISABLED", true)
    }
}
