//! What a caller can do, one file for each subject.
//!
//! Each service holds only the parts that it uses. A function that needs a right takes the [`Caller`] and
//! checks it, so the API and the console cannot differ on who may do what.

mod access;
mod accounts;
mod caller;
mod catalog;
mod converters;
mod dead_letters;
mod deliveries;
mod drafts;
mod erasures;
mod error;
mod health;
mod idempotency;
mod if_match;
mod keys;
mod limits;
mod meant;
mod page;
pub mod parameter;
mod ping;
mod plugins;
mod portals;
mod prelude;
mod preview;
mod producers;
mod publishing;
mod pull;
mod quotas;
mod rates;
mod reach;
mod recoveries;
mod rejected;
mod replays;
mod replica;
mod request_line;
mod samples;
mod search;
mod selectors;
mod single_sign_on;
mod subscription_lists;
mod subscriptions;
mod tenants;

use std::sync::Arc;

pub use self::{
    access::*, accounts::*, caller::*, catalog::*, converters::*, dead_letters::*, deliveries::*,
    erasures::*, error::*, health::*, idempotency::*, if_match::*, keys::*, limits::*, page::*, ping::*,
    plugins::*, portals::*, preview::*, producers::*, publishing::*, pull::*, recoveries::*, rejected::*,
    replays::*, replica::*, samples::*, search::*, single_sign_on::*, subscription_lists::*,
    subscriptions::*, tenants::*,
};
use crate::{config::Config, ingest::Ingest, ops::readiness::Readiness, parts::Parts};

/// Everything that the API and the console may use.
pub struct Services {
    pub config: Arc<Config>,
    pub limits: Arc<RequestLimits>,
    pub access: Arc<Access>,
    pub accounts: Accounts,
    pub catalog: CatalogReads,
    pub converters: ConverterUploads,
    pub dead_letters: DeadLetters,
    pub deliveries: Deliveries,
    pub erasures: Erasures,
    pub health: Arc<HealthReports>,
    pub idempotency: Idempotency,
    pub keys: Keys,
    pub pings: Pings,
    pub plugins: PluginUploads,
    pub portals: Portals,
    pub previews: Previews,
    pub producers: Producers,
    pub publishing: Publishing,
    pub pull: PullReads,
    pub recoveries: Recoveries,
    pub rejected: RejectedRecords,
    pub replays: Replays,
    pub replica: ThisReplica,
    pub samples: Samples,
    pub search: Search,
    pub single_sign_on: SingleSignOn,
    pub subscription_lists: SubscriptionLists,
    pub subscriptions: Arc<Subscriptions>,
    pub tenants: TenantAccounts,
}

impl Services {
    pub fn new(parts: &Parts, ingest: &Ingest, readiness: &Arc<Readiness>) -> reqwest::Result<Self> {
        let limits = Arc::new(RequestLimits::new(&parts.config));
        let subscriptions = Arc::new(Subscriptions::new(parts.clone()));
        let access = Arc::new(Access::new(parts.clone()));
        let health = Arc::new(HealthReports::new(parts.clone()));
        let quotas = Arc::new(quotas::Quotas::new(parts.clone(), ingest.clone(), limits.clone()));
        Ok(Self {
            config: parts.config.clone(),
            accounts: Accounts::new(parts.clone()),
            catalog: CatalogReads::new(parts.clone(), limits.clone()),
            converters: ConverterUploads::new(parts.clone(), ingest.clone()),
            dead_letters: DeadLetters::new(parts.clone()),
            deliveries: Deliveries::new(parts.clone(), limits.clone()),
            erasures: Erasures::new(parts.clone()),
            subscription_lists: SubscriptionLists::new(parts.clone(), health.clone()),
            health,
            idempotency: Idempotency::new(parts.clone(), limits.clone()),
            keys: Keys::new(parts.clone(), access.clone()),
            pings: Pings::new(parts.clone(), subscriptions.clone(), limits.clone()),
            plugins: PluginUploads::new(parts.clone()),
            portals: Portals::new(parts.clone()),
            previews: Previews::new(parts.clone(), subscriptions.clone(), limits.clone()),
            producers: Producers::new(parts.clone()),
            publishing: Publishing::new(parts.clone(), ingest.clone(), quotas.clone()),
            pull: PullReads::new(parts.clone(), subscriptions.clone(), limits.clone()),
            recoveries: Recoveries::new(parts.clone()),
            rejected: RejectedRecords::new(parts.clone(), ingest.clone()),
            replays: Replays::new(parts.clone(), subscriptions.clone(), quotas),
            replica: ThisReplica::new(parts.clone(), readiness.clone()),
            samples: Samples::new(parts.clone()),
            single_sign_on: SingleSignOn::new(parts.clone(), access.clone())?,
            search: Search::new(parts.clone(), limits.clone()),
            tenants: TenantAccounts::new(parts.clone(), access.clone(), ingest.clone()),
            access,
            subscriptions,
            limits,
        })
    }
}
