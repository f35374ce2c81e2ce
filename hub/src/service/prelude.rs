//! What most services use, and the types of the parts that they hold.

pub use std::{sync::Arc, time::Duration};

pub use chrono::{DateTime, Utc};
pub use http::StatusCode;
pub use serde::{Deserialize, Serialize};
pub use serde_json::value::RawValue;
pub use utoipa::ToSchema;
pub use uuid::Uuid;

pub use super::{Caller, Error, Page, Paging, RequestLimits, Result};
pub(crate) use crate::{
    catalog::Catalog,
    config::Config,
    event::Event,
    ingest::Ingest,
    parts::Parts,
    platform::tenants::Tenants,
    plugin::{Chain, Decision, Host, Occasion, Payer, Processed},
    store::{self, Store, bounded},
    subscription::{Document, Standing, Status, Subscription, keyword},
    tenant::{TenantId, access::Scope, share::Share, vault::Vault},
    time::duration::Span,
    wakeups::Wakeups,
};
