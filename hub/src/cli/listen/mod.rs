//! `listen`: follows a hub through a temporary pull subscription.

mod calls;
mod forward;
mod show;

use std::{
    io::{IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use calls::{Bookmark, Created, PullPage};
use forward::Forwarder;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{json, value::RawValue};
use show::{one_line, readable};
use url::Url;

use super::remote::{CallError, Remote, address, printable, variable};
use crate::{event::key_of, ops::drain::stop_signal, sink::message_id, time::Backoff};

/// After a crash, the hub deletes the subscription once this has passed.
const EXPIRES_AFTER: &str = "30s";
const RENEW_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Such as https://hub.example.com
    #[arg(long, value_name = "URL", value_parser = address)]
    hub: Url,
    /// Type selectors, such as 'transaction.posted,balance.*'
    #[arg(long, required = true, num_args = 1.., value_delimiter = ',')]
    types: Vec<String>,
    /// Only events for which this CloudEvents SQL expression holds
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Also post each event here, signed with STREAMING_HUB_WEBHOOK_SECRET or else with a new secret
    #[arg(long, value_name = "URL", value_parser = address)]
    forward: Option<Url>,
}

pub async fn run(options: Options) -> Result<()> {
    let remote = Remote::new(&options.hub)?;
    let secret = variable(forward::SECRET_VARIABLE);
    let forwarder = options.forward.map(|url| Forwarder::new(url, secret)).transpose()?;
    let stop = stop_signal()?;

    let types = Vec::from_iter(options.types.iter().flat_map(|types| types.split_whitespace()));
    let document = json!({
        "name": "streaming-hub listen",
        "types": types,
        "filters": Vec::from_iter(options.filter.map(|sql| json!({"sql": sql}))),
        "sink": {"kind": "pull", "expires_after_idle": EXPIRES_AFTER},
    });
    let Created { id, warnings } = remote.subscribe(&document).await?;
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    forwarder.iter().for_each(Forwarder::announce);
    eprintln!("Listening for {}. Ctrl-C stops.", types.join(", "));

    // A task of its own, since a slow reader or receiver must not let the subscription expire.
    let position = Arc::new(Mutex::new(None));
    let (renewer, reached) = (remote.clone(), position.clone());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let through = reached.lock().clone();
            let _ = renewer.acknowledge(id, through).await;
        }
    });
    let following = tokio::spawn(follow(remote.clone(), id, position, forwarder));
    let result = tokio::select! {
        () = stop => Ok(()),
        result = following => result?,
    };
    if let Err(failure) = remote.unsubscribe(id).await
        && result.is_ok()
    {
        eprintln!("The subscription was not deleted, and expires in {EXPIRES_AFTER}: {failure}");
    }
    result
}

/// Returns `Ok` when standard output is closed.
async fn follow(
    remote: Remote,
    id: uuid::Uuid,
    position: Arc<Mutex<Option<Bookmark>>>,
    forwarder: Option<Forwarder>,
) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        let from = position.lock().clone();
        let PullPage { items, blocked, end } = match remote.pull(id, from.as_ref()).await {
            Ok(page) => page,
            Err(CallError::Refused(StatusCode::CONFLICT, _)) if from.is_some() => {
                eprintln!("The hub's database went back in time, so some events may come again.");
                *position.lock() = None;
                continue;
            }
            Err(CallError::Temporary(why)) => {
                if backoff.is_worth_logging() {
                    eprintln!("{why}; trying again");
                }
                backoff.pause().await;
                continue;
            }
            Err(failure) => bail!(failure),
        };
        for item in items {
            let text =
                if std::io::stdout().is_terminal() { readable(&item.event) } else { one_line(&item.event) };
            match tokio::task::block_in_place(|| writeln!(std::io::stdout(), "{text}")) {
                // Whoever read the output, such as `head`, has had enough.
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(()),
                Err(error) => bail!("cannot write an event to standard output: {error}"),
                Ok(()) => {}
            }
            if let Some(forwarder) = &forwarder {
                let message = message_id(id, item.sequence, event_key(&item.event));
                eprintln!("  {}", forwarder.post(message, &item.event).await);
            }
        }
        *position.lock() = Some(end);
        match blocked {
            Some(blocked) => {
                if backoff.is_worth_logging() {
                    eprintln!("Waiting: {}", super::remote::printable(&blocked.error));
                }
                backoff.pause().await;
            }
            None => backoff = Backoff::default(),
        }
    }
}

fn event_key(event: &RawValue) -> Option<uuid::Uuid> {
    #[derive(serde::Deserialize)]
    struct EventIdentity {
        #[serde(default)]
        tenantid: serde_json::Value,
        source: String,
        id: String,
    }
    let EventIdentity { tenantid, source, id } = serde_json::from_str(event.get()).ok()?;
    Some(key_of(tenantid.as_str().unwrap_or_default(), &source, &id))
}
