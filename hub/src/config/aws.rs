//! The settings of SQS and EventBridge sinks. The AWS SDK reads its own standard variables too.

use url::Url;

use super::env::settings;
use crate::subscription::{Arn, is_region};

settings!(AwsSettings {
    /// The ARN of the hub's own IAM role, user or account: what a tenant's role must trust. Unset, sinks
    /// cannot have a `role_arn`.
    principal: Option<String> = "STREAMING_HUB_AWS_HUB_PRINCIPAL_ARN" or "" if principal,
    /// Refuse a role that can be assumed with another tenant's external id. Unset, this is true unless
    /// `AWS_ENDPOINT_URL` is set, since emulators let anyone assume any role.
    require_external_id: Option<bool> = "STREAMING_HUB_AWS_REQUIRE_EXTERNAL_ID" or "",
    /// The region of the hub's own calls, such as those to STS. A sink names its own.
    region: Option<String> = "AWS_REGION" or "" if region,
    /// Sends every AWS call here, those of tenants' sinks included.
    endpoint: Option<Url> = "AWS_ENDPOINT_URL" or "",
});

fn principal(arn: &Option<String>) -> Result<(), String> {
    match arn.as_deref().map(Arn::parse) {
        None | Some(Some(Arn { service: "iam", .. })) => Ok(()),
        _ => Err("must be an IAM ARN such as arn:aws:iam::123456789012:role/streaming-hub".into()),
    }
}

fn region(region: &Option<String>) -> Result<(), String> {
    match region.as_deref().is_none_or(is_region) {
        true => Ok(()),
        false => Err("must be a region such as sa-east-1, in lower case".into()),
    }
}
