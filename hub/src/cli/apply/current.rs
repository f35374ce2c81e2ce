//! What the hub has now.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use http::{HeaderMap, Method, header::ETAG};
use reqwest::RequestBuilder;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;
use yaml_rust2::Yaml;

use super::{
    links::{self, HOOKS},
    yaml::{self, member_mut},
};
use crate::{
    cli::remote::{CallError, Remote},
    subscription::{Link, Sink, Status},
};

/// Compiling a plugin can take this long.
const TIMEOUT: Duration = Duration::from_secs(90);
const TRIES: u32 = 4;

const DOCUMENT: [&str; 10] =
    ["name", "types", "source", "filters", "match", "transform", "request", "response", "sink", "delivery"];

pub struct Current {
    /// What each plugin's name stands for.
    pub plugins: BTreeMap<String, Plugin>,
    /// Oldest first.
    pub subscriptions: Vec<Existing>,
    /// Places in `subscriptions`.
    by_id: HashMap<Uuid, usize>,
    by_name: HashMap<String, Vec<usize>>,
}

#[derive(Deserialize)]
pub struct Plugin {
    name: String,
    pub digest: String,
}

#[derive(Deserialize)]
pub struct Existing {
    pub id: Uuid,
    pub name: Option<String>,
    pub status: Status,
    pub sink: ShownSink,
    pub r#match: Vec<Link>,
    pub transform: Vec<Link>,
    pub request: Option<Link>,
    pub response: Option<Link>,
    /// See [`document_of`].
    #[serde(skip, default = "nothing")]
    pub document: Yaml,
}

#[derive(Deserialize)]
pub struct ShownSink {
    #[serde(default)]
    pub header_names: Vec<String>,
    #[serde(default)]
    pub query_hidden: bool,
}

fn nothing() -> Yaml {
    Yaml::Null
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
}

impl Existing {
    fn read(json: &RawValue) -> Result<Self> {
        Ok(Self { document: document_of(json), ..serde_json::from_str(json.get())? })
    }

    /// In the order of [`HOOKS`].
    pub fn chains(&self) -> [&[Link]; 4] {
        [&self.r#match, &self.transform, self.request.as_slice(), self.response.as_slice()]
    }

    pub fn label(&self) -> String {
        self.name.clone().unwrap_or(self.id.to_string())
    }

    pub fn is_temporary(&self) -> bool {
        self.document["sink"]["expires_after_idle"].as_str().is_some()
    }

    /// As it is now, with its `ETag`.
    pub async fn again(&self, remote: &Remote) -> Result<(Self, String)> {
        let request = remote.request(Method::GET, &format!("/subscriptions/{}", self.id));
        let (headers, json): (_, Box<RawValue>) = call(remote, request).await?;
        Ok((
            Self::read(&json)?,
            headers
                .get(ETAG)
                .context("the answer has no ETag: a proxy may have removed it")?
                .to_str()?
                .into(),
        ))
    }
}

/// The members of a subscription that a file may have, and that say something.
pub fn document_of(json: &RawValue) -> Yaml {
    let (whole, mut document) = (yaml::from_json(json), Yaml::Hash(Default::default()));
    for name in
        DOCUMENT.into_iter().filter(|name| !whole[*name].is_null() && whole[*name] != Yaml::Array(Vec::new()))
    {
        yaml::set(&mut document, name, whole[name].clone());
    }
    for hook in HOOKS {
        links::of_mut(&mut document, hook)
            .iter_mut()
            .for_each(|link| drop(yaml::remove(link, "secret_names")));
    }
    if let Some(sink) = member_mut(&mut document, "sink") {
        Sink::READ_ONLY.iter().for_each(|name| drop(yaml::remove(sink, name)));
        if let Some(tls) = member_mut(sink, "tls") {
            ["subject", "expires_at"].iter().for_each(|name| drop(yaml::remove(tls, name)));
        }
    }
    document
}

/// Tries again while the hub is away. Every request of these commands is safe to repeat.
pub async fn call<T: DeserializeOwned>(
    remote: &Remote,
    request: RequestBuilder,
) -> Result<(HeaderMap, T), CallError> {
    let request = request.timeout(TIMEOUT);
    for _ in 1..TRIES {
        match remote.call_with_headers(request.try_clone().expect("no body is a stream")).await {
            Err(CallError::Temporary(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            answer => return answer,
        }
    }
    remote.call_with_headers(request).await
}

async fn list(remote: &Remote, path: &str) -> Result<Vec<Box<RawValue>>> {
    let (mut all, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let (_, page): (_, Page) =
            call(remote, remote.request(Method::GET, &format!("{path}?limit=200&cursor={after}"))).await?;
        all.extend(page.items);
        cursor = page.next_cursor;
    }
    Ok(all)
}

impl Current {
    pub async fn read(remote: &Remote) -> Result<Self> {
        let mut plugins = BTreeMap::new();
        for json in list(remote, "/plugins").await? {
            let plugin: Plugin = serde_json::from_str(json.get())?;
            plugins.insert(plugin.name.clone(), plugin);
        }
        let listed = list(remote, "/subscriptions").await?;
        let subscriptions: Vec<_> =
            listed.iter().rev().map(|json| Existing::read(json)).collect::<Result<_>>()?;

        let (mut by_id, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (place, existing) in subscriptions.iter().enumerate() {
            by_id.insert(existing.id, place);
            existing.name.iter().for_each(|name| by_name.entry(name.clone()).or_default().push(place));
        }
        Ok(Self { plugins, subscriptions, by_id, by_name })
    }

    pub fn with_id(&self, id: Uuid) -> Option<&Existing> {
        self.by_id.get(&id).map(|place| &self.subscriptions[*place])
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Existing> {
        self.by_name.get(name).into_iter().flatten().map(|place| &self.subscriptions[*place])
    }
}
