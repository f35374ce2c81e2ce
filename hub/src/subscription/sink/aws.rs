//! What SQS and EventBridge sinks share: a region, and a role or a pair of keys.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::subscription::{Credentials, InputError};

const KEY_ID: &str = "access_key_id";
const SECRET: &str = "secret_access_key";
const ROLE: &str = "role_arn";

/// A region becomes part of a host name. Anyone can own a name under `s3` or `s3-us-east-1`, so
/// being a DNS label is not enough.
pub fn is_region(text: &str) -> bool {
    static REGION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^([a-z]{2}|eusc)(-[a-z]{2,16}){1,2}-[0-9]{1,2}$").expect("a valid pattern")
    });
    REGION.is_match(text)
}

pub fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Up to `longest` letters, digits and `punctuation`.
pub fn is_name(text: &str, longest: usize, punctuation: &str) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub struct Arn<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let parts: [&str; 6] = text.splitn(6, ':').collect::<Vec<_>>().try_into().ok()?;
        let ["arn", partition, service, region, account, resource] = parts else { return None };
        let is_valid = partition.starts_with("aws")
            && is_name(partition, 32, "-")
            && is_account(account)
            && is_name(resource, 1024, "+=,.@_/-");
        is_valid.then_some(Self { service, region, account, resource })
    }

    /// The account and the name. IAM tells roles apart by neither their path nor their case.
    pub fn role(&self) -> Option<(&'a str, String)> {
        let name = self.resource.strip_prefix("role/")?.rsplit('/').next()?;
        (self.service == "iam" && !name.is_empty()).then(|| (self.account, name.to_ascii_lowercase()))
    }
}

/// Where a sink's calls go, and as whom.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AwsAccess {
    pub region: String,
    pub role_arn: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
}

/// Declares a sink with one field of its own and those of [`AwsAccess`]. With `#[serde(flatten)]`,
/// an error would not name its field.
macro_rules! aws_sink {
    ($(#[$meta:meta])* $name:ident { $(#[$target_meta:meta])* $target:ident }) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $(#[$target_meta])*
            pub $target: String,
            /// Such as `sa-east-1`.
            region: String,
            /// The role that the hub assumes. `GET /v1/aws-trust` gives its trust policy.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub(super) role_arn: Option<String>,
            /// Instead of a role. Stored sealed, and never returned.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            #[schema(write_only)]
            access_key_id: Option<String>,
            /// Stored sealed, and never returned.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            #[schema(write_only)]
            secret_access_key: Option<String>,
        }

        impl $name {
            pub fn access(&self) -> AwsAccess {
                let Self { region, role_arn, access_key_id, secret_access_key, .. } = self.clone();
                AwsAccess { region, role_arn, access_key_id, secret_access_key }
            }

            pub(super) fn edit_access<T>(&mut self, edit: impl FnOnce(&mut AwsAccess) -> T) -> T {
                let mut access = self.access();
                let result = edit(&mut access);
                AwsAccess {
                    region: self.region,
                    role_arn: self.role_arn,
                    access_key_id: self.access_key_id,
                    secret_access_key: self.secret_access_key,
                } = access;
                result
            }
        }
    };
}
pub(super) use aws_sink;

impl AwsAccess {
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        self.region = self.region.trim().to_ascii_lowercase();
        for text in [&mut self.role_arn, &mut self.access_key_id, &mut self.secret_access_key] {
            *text = text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
        }
        let (field, problem) = match (&self.role_arn, &self.access_key_id, &self.secret_access_key) {
            _ if !is_region(&self.region) => ("region", "must be a code such as sa-east-1"),
            (Some(arn), None, None) => match Arn::parse(arn).and_then(|arn| arn.role()) {
                Some(_) => return Ok(()),
                None => (ROLE, "must be a role's ARN such as arn:aws:iam::123456789012:role/events"),
            },
            (Some(_), ..) => (ROLE, "cannot stand beside access_key_id and secret_access_key"),
            (None, None, None) => (
                ROLE,
                "is required, or else access_key_id and secret_access_key; \
                 keys must be sent again when the region, host or account changes",
            ),
            (None, None, Some(_)) => (KEY_ID, "is required with secret_access_key"),
            (None, Some(_), None) => (SECRET, "is required with access_key_id"),
            (None, Some(id), _) if !is_name(id, 128, "_-") => (KEY_ID, "must be 1 to 128 letters and digits"),
            (None, Some(id), _) if id.starts_with("ASIA") => {
                (KEY_ID, "is a temporary key, which would expire: use role_arn instead")
            }
            (None, _, Some(secret))
                if secret.len() > 256 || !secret.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                (SECRET, "must be 1 to 256 ASCII characters without spaces")
            }
            _ => return Ok(()),
        };
        Err(InputError::invalid(format!("sink.{field}"), problem))
    }

    /// `named` is the region in the sink's own `field`.
    pub(super) fn check_region(&self, field: &str, named: Option<&str>) -> Result<(), InputError> {
        match named.filter(|named| *named != self.region) {
            Some(named) => Err(InputError::invalid("sink.region", format!("must be {named}, as in {field}"))),
            None => Ok(()),
        }
    }

    pub(super) fn take_credentials(&mut self) -> Credentials {
        let keys = [(KEY_ID, self.access_key_id.take()), (SECRET, self.secret_access_key.take())];
        keys.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    pub(super) fn restore_credentials(&mut self, mut credentials: Credentials) {
        (self.access_key_id, self.secret_access_key) =
            (credentials.remove(KEY_ID), credentials.remove(SECRET));
    }

    /// Keys replace a role, and a role keys. Keys do not follow a sink that `moves` or changes region.
    pub(super) fn prepare_patch(
        &self,
        moves: bool,
        old: &mut Map<String, Value>,
        change: &Map<String, Value>,
    ) {
        let given = |name| typed(change, name);
        let moves = moves || given("region").is_some_and(|region| !region.eq_ignore_ascii_case(&self.region));
        let is_new_key = given(KEY_ID).is_some_and(|id| Some(id) != self.access_key_id.as_deref());
        if moves || is_new_key || given(ROLE).is_some() {
            old.retain(|name, _| name != KEY_ID && name != SECRET);
        }
        if given(KEY_ID).or(given(SECRET)).is_some() {
            old.remove(ROLE);
        }
    }
}

/// The text that a patch gives a field, if any.
pub(super) fn typed<'a>(change: &'a Map<String, Value>, name: &str) -> Option<&'a str> {
    change.get(name)?.as_str().map(str::trim).filter(|text| !text.is_empty())
}
