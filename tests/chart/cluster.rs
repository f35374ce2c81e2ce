//! A real etcd and Kubernetes API server on loopback. No controller or kubelet runs beside them.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::{Authority, json, run, scratch};
use tokio::sync::OnceCell;

use crate::{command, program};

/// On two busy cores the server takes a while.
const STARTS_WITHIN: Duration = Duration::from_secs(180);

pub struct Cluster {
    dir: PathBuf,
    _servers: [Child; 2],
}

impl Cluster {
    /// One for all the tests.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let (dir, tls, token) =
            (scratch().keep(), Authority::generate(), format!("{:x}", fastrand::u128(..)));
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [clients, peers, port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&tls.ca),
            }}],
        });
        for (file, content) in [
            ("kubeconfig", kubeconfig.to_string()),
            ("tokens", format!("{token},test,test,system:masters")),
            ("tls.crt", tls.certificate),
            ("tls.key", tls.key),
        ] {
            fs::write(dir.join(file), content).unwrap();
        }
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "--data-dir=data --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let api = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens \
             --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:{port} \
             --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key"
        );
        let servers = [serve(&dir, "etcd", &etcd), serve(&dir, "kube-apiserver", &api)];
        let (cluster, started) = (Self { dir, _servers: servers }, Instant::now());
        while let Err(error) = cluster.kubectl(&["get", "--raw=/readyz"]).await {
            let log = fs::read_to_string(cluster.dir.join("kube-apiserver.log")).unwrap();
            let may_yet_start = started.elapsed() < STARTS_WITHIN && !log.contains("command failed");
            assert!(may_yet_start, "the API server did not start: {error}\n{log}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        cluster
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = command(name);
        command.env("HOME", &self.dir).env("KUBECONFIG", self.dir.join("kubeconfig"));
        command
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut kubectl = self.command("kubectl");
        kubectl.arg("--request-timeout=30s").args(arguments);
        run(kubectl).await
    }
}

/// A static is never dropped, so a shell ends the server, and removes the folder, once this process ends.
fn serve(dir: &Path, name: &str, arguments: &str) -> Child {
    let log = File::create(dir.join(format!("{name}.log"))).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' INT TERM; "$@" & read -r _; kill -9 $!; wait; rm -rf "$0""#]);
    shell.arg(dir).arg(program(name)).args(arguments.split_whitespace()).current_dir(dir);
    shell.env_clear().env("PATH", "/usr/bin:/bin");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn().unwrap()
}
