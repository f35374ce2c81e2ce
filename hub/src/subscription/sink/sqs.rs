//! A sink that is an Amazon SQS queue.

use serde_json::{Map, Value};
use url::{Origin, Url};

use super::aws::{AwsAccess, aws_sink, is_account, is_name, is_region, typed};
use crate::subscription::InputError;

pub const QUEUE_URL_FORM: &str =
    "must be a queue's URL such as https://sqs.sa-east-1.amazonaws.com/123456789012/events";
const AWS_DOMAINS: [&str; 4] = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws"];

aws_sink!(
    /// An Amazon SQS queue, standard or FIFO.
    Sqs {
        /// It names the queue. Requests go to the region's endpoint, whatever its host.
        queue_url
    }
);

impl Sqs {
    pub fn is_fifo(&self) -> bool {
        self.queue_url.ends_with(".fifo")
    }

    /// The queue's URL, unless it is one of AWS's own.
    pub fn foreign_url(&self) -> Option<Url> {
        parse_url(&self.queue_url).filter(|url| aws_labels(url).is_none())
    }

    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        let url = parse_url(&self.queue_url);
        let url = url.ok_or_else(|| InputError::invalid("sink.queue_url", QUEUE_URL_FORM))?;
        self.edit_access(AwsAccess::clean)?;
        let region = aws_labels(&url).into_iter().flatten().find(|label| is_region(label));
        self.access().check_region("queue_url", region)?;
        self.queue_url = url.into();
        Ok(())
    }

    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &Map<String, Value>) {
        let moves = typed(change, "queue_url").is_some_and(|url| owner(url) != owner(&self.queue_url));
        self.access().prepare_patch(moves, old, change);
    }
}

/// The labels of the host, if it is SQS's: regional, legacy or a VPC endpoint.
fn aws_labels(url: &Url) -> Option<Vec<&str>> {
    let host = url.domain()?;
    let labels: Vec<_> =
        AWS_DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))?.split('.').collect();
    labels.iter().any(|label| matches!(*label, "sqs" | "sqs-fips" | "queue")).then_some(labels)
}

fn owner(text: &str) -> Option<(Origin, String)> {
    let url = parse_url(text)?;
    Some((url.origin(), url.path().rsplit_once('/')?.0.to_owned()))
}

fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim().trim_end_matches('/')).ok()?;
    let (account, name) = url.path().strip_prefix('/')?.split_once('/')?;
    let is_valid = matches!(url.scheme(), "http" | "https")
        && url.as_str() == format!("{}{}", url.origin().ascii_serialization(), url.path())
        && url.as_str().len() <= 512
        && is_account(account)
        && is_name(name.strip_suffix(".fifo").unwrap_or(name), 80, "_-");
    is_valid.then_some(url)
}
