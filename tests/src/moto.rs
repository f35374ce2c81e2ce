use std::process::Command;

use crate::{
    Setup, Value, repository, run, scratch,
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
    /// The access key of the hub's own identity.
    pub const HUB_KEY: &str = "AKIAHUBOWNIDENTITY00";

    pub async fn start() -> Self {
        let dir = scratch();
        let mut server = Server::start(&installed("moto/bin/moto_server"), dir.path(), |command| {
            command.args(["-H", "127.0.0.1", "-p", "0"]).env("AWS_EC2_METADATA_DISABLED", "true")
        });
        Self { url: server.printed("Running on ").await, _server: server, _dir: dir }
    }

    /// Runs Python with boto3, AWS's own client. `tests/aws/client.py` has the names that
    /// it can use. Returns what the code leaves in `result`.
    pub async fn boto(&self, code: &str) -> Value {
        let mut command = Command::new(installed("moto/bin/python"));
        command.arg(repository().join("tests/aws/client.py")).arg(code).env_clear();
        command.envs(environment(&self.url, "AKIATESTSOWNIDENTITY"));
        serde_json::from_str(&run(command).await.unwrap()).unwrap()
    }
}

fn environment<'a>(endpoint: &'a str, key: &'a str) -> [(&'a str, &'a str); 6] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", Moto::REGION),
        ("AWS_DEFAULT_REGION", Moto::REGION),
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", "dummy-secret-access-key"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]
}

impl Setup {
    /// Gives the hub a dummy AWS identity, and sends all its AWS calls to `endpoint`.
    pub fn with_aws(self, endpoint: &str) -> Self {
        environment(endpoint, Moto::HUB_KEY)
            .into_iter()
            .fold(self, |setup, (name, value)| setup.with_plain(name, value))
    }
}
