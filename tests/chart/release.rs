//! A release in a namespace of its own, and the parts of a controller and a kubelet that a test needs.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::{Value, eventually, json, repository, run};
use tempfile::{NamedTempFile, TempDir};

use crate::{cluster::Cluster, items, text};

pub const JOB: &str = "job/streaming-hub-migrations";

pub type Variables = BTreeMap<String, String>;

pub fn chart() -> PathBuf {
    repository().join("charts/streaming-hub-helm")
}

/// JSON is YAML too.
pub fn file(content: &Value) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    file
}

pub struct Release {
    cluster: &'static Cluster,
    pub namespace: String,
    /// Stands in for the containers' file systems.
    root: TempDir,
}

impl Release {
    /// Its namespace enforces the restricted Pod Security standard.
    pub async fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test{}", COUNT.fetch_add(1, SeqCst));
        let release = Self { cluster: Cluster::shared().await, namespace, root: TempDir::new().unwrap() };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace =
            json!({"kind": "Namespace", "metadata": {"name": release.namespace, "labels": labels}});
        release.create(namespace).await.unwrap();
        release.create(json!({"kind": "ServiceAccount", "metadata": {"name": "default"}})).await.unwrap();
        release
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        self.cluster.kubectl(&[&["--namespace", &self.namespace], arguments].concat()).await
    }

    pub async fn create(&self, mut object: Value) -> Result<Value, String> {
        object["apiVersion"] = "v1".into();
        let file = file(&object);
        let created = self.kubectl(&["create", "-o", "json", "-f", file.path().to_str().unwrap()]).await?;
        Ok(serde_json::from_str(&created).unwrap())
    }

    pub async fn secret(&self, name: &str, data: Value) {
        self.create(json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data})).await.unwrap();
    }

    pub async fn find(&self, object: &str) -> Option<Value> {
        let found = self.kubectl(&["get", object, "--ignore-not-found", "-o", "json"]).await.unwrap();
        serde_json::from_str(&found).ok()
    }

    pub async fn get(&self, object: &str) -> Value {
        self.find(object).await.unwrap_or_else(|| panic!("{object} does not exist"))
    }

    /// Installs or upgrades, and returns the notes. With hooks, it waits until `migration` ends the Job.
    pub async fn helm(&self, options: &[&str], values: &Value) -> String {
        let (mut helm, values) = (self.cluster.command("helm"), file(values));
        helm.args(["upgrade", "--install", "hub", "--timeout=3m", "--namespace", &self.namespace]);
        helm.arg(chart()).args(options).arg("--values").arg(values.path());
        run(helm).await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Waits for the hook's Job, has `work` run its pod, and reports that the pod succeeded.
    pub async fn migration(&self, work: impl AsyncFnOnce(Vec<&str>, Variables)) {
        let is_new = |job: &Value| job["status"]["succeeded"].is_null();
        let job = eventually("the Job exists", async || self.find(JOB).await.filter(is_new)).await;
        let pod = self.pod(&job).await;
        // One that keeps running is a sidecar, whose image is not here.
        for container in
            items(&pod["spec"]["initContainers"]).iter().filter(|one| one["restartPolicy"].is_null())
        {
            // A container has no terminal, at which psql would ask for a password.
            let mut command = Command::new("setsid");
            command.arg("--wait").args(items(&container["command"]).iter().map(text)).env_clear();
            command
                .env("PATH", std::env::var_os("PATH").unwrap())
                .envs(self.variables_of(&pod, container).await);
            run(command).await.unwrap_or_else(|error| panic!("{error}"));
        }
        let arguments = items(&pod["spec"]["containers"][0]["args"]).iter().map(text).collect();
        work(arguments, self.variables(&pod).await).await;

        let now = &job["metadata"]["creationTimestamp"];
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status =
            json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", JOB, "--subresource=status", "--type=merge", "-p", &patch]).await.unwrap();
    }

    /// Makes the pod of a Deployment or a Job. Admission checks its security and its ServiceAccount.
    pub async fn pod(&self, owner: &Value) -> Value {
        let mut pod = owner["spec"]["template"].clone();
        pod["kind"] = "Pod".into();
        pod["metadata"]["generateName"] = "pod-".into();
        self.create(pod).await.unwrap_or_else(|error| panic!("{error}"))
    }

    pub async fn variables(&self, pod: &Value) -> Variables {
        self.variables_of(pod, &pod["spec"]["containers"][0]).await
    }

    /// A container's environment, from the objects that exist now. A mount's path becomes that of a copy.
    async fn variables_of(&self, pod: &Value, container: &Value) -> Variables {
        let mut variables = Variables::new();
        for source in items(&container["envFrom"]) {
            variables.extend(match source.get("secretRef") {
                Some(reference) => self.data("secret", reference).await,
                None => self.data("configmap", &source["configMapRef"]).await,
            });
        }
        for entry in items(&container["env"]) {
            let value = if let Some(reference) = entry.pointer("/valueFrom/secretKeyRef") {
                self.data("secret", reference).await[text(&reference["key"])].clone()
            } else if entry["valueFrom"]["fieldRef"]["fieldPath"] == "status.hostIP" {
                "127.0.0.1".to_owned()
            } else {
                let expand =
                    |text: String, (name, value): (_, &String)| text.replace(&format!("$({name})"), value);
                variables.iter().fold(text(&entry["value"]).to_owned(), expand)
            };
            variables.insert(text(&entry["name"]).to_owned(), value);
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let folder = self.write(volume.unwrap()).await;
            variables
                .values_mut()
                .for_each(|value| *value = value.replace(text(&mount["mountPath"]), &folder));
        }
        variables
    }

    /// Writes the items of a volume to a folder, and returns that.
    async fn write(&self, volume: &Value) -> String {
        let (source, data) = match volume.get("secret") {
            Some(secret) => (secret, self.data("secret", &json!({"name": secret["secretName"]})).await),
            None => (&volume["configMap"], self.data("configmap", &volume["configMap"]).await),
        };
        let folder = tempfile::tempdir_in(&self.root).unwrap().keep();
        for item in items(&source["items"]) {
            std::fs::write(folder.join(text(&item["path"])), &data[text(&item["key"])]).unwrap();
        }
        folder.display().to_string()
    }

    async fn data(&self, kind: &str, reference: &Value) -> Variables {
        let object = self.get(&format!("{kind}/{}", text(&reference["name"]))).await;
        let decode = |value: &str| match kind {
            "secret" => String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap(),
            _ => value.to_owned(),
        };
        let entries = object["data"].as_object().into_iter().flatten();
        entries.map(|(name, value)| (name.clone(), decode(text(value)))).collect()
    }
}
