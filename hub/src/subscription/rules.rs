//! What the operator has decided for one tenant: its status, and the rules that all its subscriptions obey.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use url::Url;
use utoipa::ToSchema;

use super::{
    Hook, InputError, Link, MAX_CHAIN, Members, Retention, SecretsByPlace, Selector, Sink, TenantLimits, Tls,
    clean_name, from_json, keyword,
    patterns::{ExtensionName, HostPattern, UrlPrefix},
    plugin_secrets::{keep_secrets, restore_secrets, secrets_of},
};
use crate::event::{Event, RESERVED_PREFIX};

const MAX_ENTRIES: usize = 1000;

/// The fields that only a response has. A document may hold them, so that a response can be edited and sent back.
const READ_ONLY: [&str; 11] = [
    "over_limit",
    "tenant",
    "status",
    "effective",
    "subscriptions",
    "failing",
    "backlog",
    "oldest_age_ms",
    "transform_error",
    "transform_error_at",
    "warnings",
];

keyword!(TenantStatus { Active = "active", Suspended = "suspended", Deleting = "deleting", Deleted = "deleted" });

impl TenantStatus {
    pub fn is_deleted(self) -> bool {
        matches!(self, Self::Deleting | Self::Deleted)
    }
}

/// A tenant's document. A rule that it does not state comes from `/admin/tenant-defaults`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TenantDocument)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The tenant gets and sees only these events, and the hub's own. `["*"]` allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, example = json!(["transaction.*"]))]
    pub types: Option<Vec<Selector>>,
    /// The operator's plugins, which change every event before the tenant can see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transform: Option<Vec<Link>>,
    /// Extensions that the tenant never meets: not in its filters, its search, its plugins or its deliveries.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, example = json!(["cpf"]))]
    pub withheld_attributes: Option<Vec<ExtensionName>>,
    /// The hosts that its sinks may name: each a host, or `*.` and a domain. `["*"]` allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, example = json!(["*.example.com"]))]
    pub sink_hosts: Option<Vec<HostPattern>>,
    /// A webhook with no `tls` presents the operator's client certificate to these URLs, and to those below them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, example = json!(["https://hooks.example.com/pix/"]))]
    pub client_cert_urls: Option<Vec<UrlPrefix>>,
    /// Older events are erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<TenantLimits>,
}

/// A tenant as the hub must treat it now.
#[derive(Clone, Default)]
pub struct Standing {
    pub status: TenantStatus,
    /// Tenant Manager is in use, and does not call it active.
    pub is_unlisted: bool,
    /// Its own, and the defaults where it states none.
    pub rules: Rules,
    /// Goes up when its rules or the defaults change, other than in `retention` or `limits`.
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
    /// A webhook's own `tls`, or else the operator's certificate where these rules allow that.
    pub fn tls_for<'a>(
        &self,
        url: &Url,
        own: Option<&'a Tls>,
        operators: Option<&'a Tls>,
    ) -> Option<&'a Tls> {
        own.or(operators.filter(|_| self.presents_certificate_to(url)))
    }

    /// The document that a PUT makes of this one. Leaving a rule out by mistake would show the tenant what the rule
    /// withholds, so only `null` removes one.
    pub fn replaced(&self, body: &[u8]) -> Result<Self, InputError> {
        let given: Members = from_json(body)?;
        match self.members().into_keys().find(|name| name != "name" && !given.contains_key(name)) {
            Some(rule) => Err(InputError::invalid(
                rule,
                "is a rule now, and this document leaves it out: repeat it, remove it with null, or use PATCH",
            )),
            None => self.followed_by(given),
        }
    }

    /// The document that a merge patch makes of this one.
    pub fn patched(&self, patch: &[u8]) -> Result<Self, InputError> {
        let mut members = self.members();
        for (name, change) in from_json::<Members>(patch)? {
            // Only `limits` is an object, and so is merged.
            let old = members.get(&name).and_then(|old| serde_json::from_str::<Members>(old.get()).ok());
            let merged =
                old.zip(serde_json::from_str::<Members>(change.get()).ok()).map(|(mut old, change)| {
                    old.extend(change);
                    to_raw_value(&old).expect("string keys always serialize")
                });
            members.insert(name, merged.unwrap_or(change));
        }
        self.followed_by(members)
    }

    fn members(&self) -> Members {
        let json = serde_json::to_string(self).expect("string keys always serialize");
        serde_json::from_str(&json).expect("a document is an object")
    }

    fn followed_by(&self, mut members: Members) -> Result<Self, InputError> {
        members.retain(|name, _| !READ_ONLY.contains(&name.as_str()));
        let json = serde_json::to_vec(&members).expect("string keys always serialize");
        let mut rules: Self = from_json(&json)?;
        clean_name("name", &mut rules.name)?;
        rules.limits.take_if(|limits| *limits == TenantLimits::default());
        rules.limits.map_or(Ok(()), TenantLimits::check)?;
        for (field, count, most) in [
            ("types", rules.types.iter().flatten().count(), MAX_ENTRIES),
            ("withheld_attributes", rules.withheld_attributes.iter().flatten().count(), MAX_ENTRIES),
            ("sink_hosts", rules.sink_hosts.iter().flatten().count(), MAX_ENTRIES),
            ("client_cert_urls", rules.client_cert_urls.iter().flatten().count(), MAX_ENTRIES),
            ("transform", rules.transforms().len(), MAX_CHAIN),
        ] {
            if count > most {
                return Err(InputError::invalid(field, format!("may have {most} entries at most")));
            }
        }
        keep_secrets(Hook::Transform, rules.transform.as_deref_mut().unwrap_or_default(), self.transforms())?;
        Ok(rules)
    }

    /// The rules that hold for a tenant with this document.
    pub fn over(self, defaults: Self) -> Self {
        Self {
            name: None,
            types: self.types.or(defaults.types),
            transform: self.transform.or(defaults.transform),
            withheld_attributes: self.withheld_attributes.or(defaults.withheld_attributes),
            sink_hosts: self.sink_hosts.or(defaults.sink_hosts),
            client_cert_urls: self.client_cert_urls.or(defaults.client_cert_urls),
            retention: self.retention.or(defaults.retention),
            limits: TenantLimits::over(self.limits, defaults.limits),
        }
    }

    pub fn transforms(&self) -> &[Link] {
        self.transform.as_deref().unwrap_or_default()
    }

    pub fn plugin_secrets(&self) -> SecretsByPlace {
        secrets_of([(Hook::Transform, self.transforms())])
    }

    pub fn restore_plugin_secrets(&mut self, secrets: SecretsByPlace) {
        restore_secrets(self.transform.as_deref_mut().map(|links| (Hook::Transform, links)), secrets);
    }

    pub fn withheld(&self) -> &[ExtensionName] {
        self.withheld_attributes.as_deref().unwrap_or_default()
    }

    /// The event without the attributes that are withheld.
    pub fn without_withheld<'e>(&self, event: &'e Event) -> Cow<'e, Event> {
        event.without(self.withheld())
    }

    /// Whether the two let a tenant have the same events, in the same form and at the same places.
    pub fn acts_like(&self, other: &Self) -> bool {
        *self
            == Self {
                name: self.name.clone(),
                retention: self.retention,
                limits: self.limits,
                ..other.clone()
            }
    }

    /// Whether the tenant may know of an event that has one of these names, and this major version.
    pub fn allows_type(&self, names: &[String], major: u32) -> bool {
        let allows = |selector: &Selector| names.iter().any(|name| selector.matches(name, Some(major)));
        self.types.as_ref().is_none_or(|types| types.iter().any(allows))
    }

    /// Whether the tenant may know of this event.
    pub fn allows(&self, event: &Event) -> bool {
        self.allows_as(event, None)
    }

    /// As [`Self::allows`], once the event has been converted to this major, if one is given.
    pub fn allows_as(&self, event: &Event, major: Option<u32>) -> bool {
        self.types.as_ref().is_none_or(|types| Selector::any_allows(types, event, major))
    }

    pub fn presents_certificate_to(&self, url: &Url) -> bool {
        self.client_cert_urls.iter().flatten().any(|prefix| prefix.covers(url))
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
    /// As a tenant's `types`: the hub's own events always pass. `major` is one that the event is converted to.
    pub fn any_allows(types: &[Self], event: &Event, major: Option<u32>) -> bool {
        let (key, major) =
            (event.event_key().filter(|key| !key.starts_with(RESERVED_PREFIX)), major.or(event.major()));
        let allows = |name| types.iter().any(|selector| selector.matches(name, major));
        event.kind().starts_with(RESERVED_PREFIX)
            || allows(event.kind())
            || key.as_deref().is_some_and(allows)
    }
}
