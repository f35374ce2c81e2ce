//! What the operator has decided for one tenant: its status, and the rules that all its subscriptions obey.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::{
    InputError, Link, MAX_CHAIN, Members, Selector, Sink, clean_name, from_json, keyword,
    patterns::{HostPattern, UrlPrefix},
};
use crate::event::{Event, RESERVED_PREFIX};

const MAX_ENTRIES: usize = 1000;

/// The fields that only a response has. A document may hold them, so that a response can be edited and sent back.
const READ_ONLY: [&str; 8] = [
    "tenant",
    "status",
    "subscriptions",
    "failing",
    "backlog",
    "oldest_age_ms",
    "transform_error",
    "transform_error_at",
];

keyword!(TenantStatus { Active = "active", Suspended = "suspended", Deleting = "deleting", Deleted = "deleted" });

impl TenantStatus {
    pub fn is_deleted(self) -> bool {
        matches!(self, Self::Deleting | Self::Deleted)
    }
}

/// A tenant's document. Every member is optional.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TenantDocument)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub name: Option<String>,
    /// The tenant gets and sees only these events, and the hub's own. Absent, all.
    #[schema(value_type = Option<Vec<String>>, example = json!(["transaction.*"]))]
    pub types: Option<Vec<Selector>>,
    /// The operator's plugins, which change every event before the tenant can see it.
    pub transform: Vec<Link>,
    /// The hosts that its sinks may name: each a host, or `*.` and a domain. Absent, all.
    #[schema(value_type = Option<Vec<String>>, example = json!(["*.example.com"]))]
    pub sink_hosts: Option<Vec<HostPattern>>,
    /// A webhook with no `tls` presents the operator's client certificate to these URLs, and to those below them.
    #[schema(value_type = Vec<String>, example = json!(["https://hooks.example.com/pix/"]))]
    pub client_cert_urls: Vec<UrlPrefix>,
}

/// A tenant as the hub must treat it now.
#[derive(Clone, Default)]
pub struct Standing {
    pub status: TenantStatus,
    /// Tenant Manager is in use, and does not call it active.
    pub is_unlisted: bool,
    pub rules: Rules,
    /// Goes up when its rules change.
    pub revision: i64,
    /// How often a tenant of this name has been deleted.
    pub deletions: i32,
}

impl Standing {
    pub fn is_active(&self) -> bool {
        self.status == TenantStatus::Active && !self.is_unlisted
    }

    /// Why the operator lets nothing be sent to this sink of the tenant's.
    pub fn hold_on(&self, sink: &Sink) -> Option<String> {
        if self.status != TenantStatus::Active {
            Some(format!("the tenant is {}", self.status))
        } else if self.is_unlisted {
            Some("Tenant Manager does not list the tenant as active".into())
        } else {
            self.rules.check_hosts(sink, None).err().map(|refusal| refusal.to_string())
        }
    }
}

impl Rules {
    pub fn parse(body: &[u8]) -> Result<Self, InputError> {
        let mut members: Members = from_json(body)?;
        members.retain(|name, value| !READ_ONLY.contains(&name.as_str()) && value.get() != "null");
        let mut rules: Self =
            from_json(&serde_json::to_vec(&members).expect("string keys always serialize"))?;
        clean_name("name", &mut rules.name)?;
        for (field, count, most) in [
            ("types", rules.types.as_ref().map_or(0, Vec::len), MAX_ENTRIES),
            ("sink_hosts", rules.sink_hosts.as_ref().map_or(0, Vec::len), MAX_ENTRIES),
            ("client_cert_urls", rules.client_cert_urls.len(), MAX_ENTRIES),
            ("transform", rules.transform.len(), MAX_CHAIN),
        ] {
            if count > most {
                return Err(InputError::invalid(field, format!("may have {most} entries at most")));
            }
        }
        Ok(rules)
    }

    /// Whether the two treat a tenant alike. The name is no rule.
    pub fn acts_like(&self, other: &Self) -> bool {
        *self == Self { name: self.name.clone(), ..other.clone() }
    }

    /// Whether the tenant may know of an event that has one of these names, and this major version.
    pub fn allows_type(&self, names: &[String], major: u32) -> bool {
        let allows = |selector: &Selector| names.iter().any(|name| selector.matches(name, Some(major)));
        self.types.as_ref().is_none_or(|types| types.iter().any(allows))
    }

    /// Whether the tenant may know of this event.
    pub fn allows(&self, event: &Event) -> bool {
        self.types.as_ref().is_none_or(|types| Selector::any_allows(types, event))
    }

    pub fn presents_certificate_to(&self, url: &Url) -> bool {
        self.client_cert_urls.iter().any(|prefix| prefix.covers(url))
    }

    /// Refuses a sink that names a host which is not in `sink_hosts`. A host that `old` names too is let be.
    pub fn check_hosts(&self, sink: &Sink, old: Option<&Sink>) -> Result<(), InputError> {
        let Some(patterns) = &self.sink_hosts else { return Ok(()) };
        let kept = old.map(Sink::hosts).unwrap_or_default();
        let is_allowed = |host: &str| patterns.iter().any(|pattern| pattern.matches(host));
        match sink.hosts().into_iter().find(|named| !is_allowed(&named.1) && !kept.contains(named)) {
            Some((field, host)) => Err(InputError::invalid(
                field,
                format!("the operator has not allowed the host {host} for this tenant"),
            )),
            None => Ok(()),
        }
    }
}

impl Selector {
    /// As a tenant's `types`: the hub's own events always pass.
    pub fn any_allows(types: &[Self], event: &Event) -> bool {
        let (key, major) = (event.event_key().filter(|key| !key.starts_with(RESERVED_PREFIX)), event.major());
        let allows = |name| types.iter().any(|selector| selector.matches(name, major));
        event.kind().starts_with(RESERVED_PREFIX)
            || allows(event.kind())
            || key.as_deref().is_some_and(allows)
    }
}
