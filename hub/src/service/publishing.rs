//! Publishing events over HTTP.

use super::prelude::*;
pub use crate::ingest::{CONFLICT, Receipt};
use crate::{
    event::{Draft, EventError},
    ingest::Transport,
};

/// A CloudEvent in JSON. Any other member is an extension.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes bodies, whose data is never parsed")]
pub struct CloudEvent {
    #[schema(pattern = r"^1\.0$")]
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    subject: Option<String>,
    time: Option<DateTime<Utc>>,
    datacontenttype: Option<String>,
    tenantid: Option<String>,
    data: Option<serde_json::Value>,
    data_base64: Option<String>,
}

pub struct Publishing {
    config: Arc<Config>,
    catalog: Arc<Catalog>,
    ingest: Ingest,
}

impl Publishing {
    pub fn new(Parts { config, catalog, .. }: Parts, ingest: Ingest) -> Self {
        Self { config, catalog, ingest }
    }

    /// Stores all the events or none. They come as the parser left them, so that the error of a batch
    /// names its first bad event, whichever check that one failed.
    pub async fn publish(
        &self,
        caller: &Caller,
        parsed: Vec<Result<Draft, EventError>>,
        is_batch: bool,
        memory: Share,
    ) -> Result<Receipt> {
        caller.require(Scope::Producer)?;
        let locate = |at, error: Error| if is_batch { error.in_event(at) } else { error };
        let mut events = Vec::with_capacity(parsed.len());
        for (at, draft) in parsed.into_iter().enumerate() {
            events.push(self.admit(caller, draft).map_err(|error| locate(at, error))?);
        }
        self.catalog.check(&events).await.map_err(|(at, violation)| locate(at, violation.into()))?;
        Ok(self.ingest.submit(events, Transport::Http, Some(memory)).await?)
    }

    fn admit(&self, caller: &Caller, draft: Result<Draft, EventError>) -> Result<Arc<Event>> {
        let (config, draft) = (&self.config, draft?);
        let names_tenant = draft.attributes.get("tenantid").is_some();
        let event =
            draft.admit(caller.tenant().or(config.tenancy.fallback.as_ref()), config.limits.data_bytes)?;
        if names_tenant && caller.tenant().is_some_and(|tenant| tenant != event.tenant()) {
            return Err(Error::forbidden("`tenantid` is not this key's tenant").at("tenantid"));
        }
        if let Some(source) = caller.principal().source.as_ref().filter(|source| *source != event.source()) {
            let detail = format!("this key may publish only with the `source` {source}");
            return Err(Error::forbidden(detail).at("source"));
        }
        Ok(Arc::new(event))
    }
}
