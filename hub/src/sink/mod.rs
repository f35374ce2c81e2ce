//! Outbound traffic: one folder for each kind of sink, the address guard, and what the AWS sinks share.

mod aws;
mod body;
mod eventbridge;
mod guard;
mod headers;
mod kafka;
mod message;
mod rabbitmq;
mod sqs;
mod text;
mod webhook;

use std::sync::Arc;

use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tower::BoxError;

use self::{
    aws::{AwsSink, Sessions},
    guard::{Guard, is_tls},
    message::READ_BYTES,
    rabbitmq::Brokers,
    text::{one_line, root_cause},
};
pub use self::{
    aws::{AwsTrust, Trust},
    body::{Body, body_with_hash, webhook_body},
    message::{Message, SendResult, SendStatus, Sink, Slice, message_id},
    webhook::Signer,
};
use crate::{
    config::{Config, Pem, Sinks},
    net::aws::Aws,
    subscription::{self, Destination, InputError, Standing, Subscription},
};

/// The connections and sessions that all sinks share. A lane opens its sink anew on each claim, and these outlive it.
pub struct Outbound {
    pub aws: Arc<Sessions>,
    brokers: Arc<Brokers>,
    http: Arc<webhook::Client>,
    kafka: Arc<kafka::Clients>,
    guard: Arc<Guard>,
}

impl Outbound {
    pub fn new(config: &Arc<Config>, trust: Trust, aws: Arc<Aws>) -> Result<Self, BoxError> {
        let settings = &config.sinks;
        let (allowed, tls, require_tls) =
            (settings.allow.clone(), tls_config(settings)?, config.is_production());
        let guard = Arc::new(Guard { allowed, allow_everything: settings.allow_private, require_tls });
        Ok(Self {
            aws: Arc::new(Sessions::new(trust, aws, settings)),
            http: Arc::new(webhook::Client::new(guard.clone(), tls.clone(), config)?),
            kafka: kafka::Clients::start(config.clone()),
            brokers: Arc::new(Brokers::new(guard.clone(), Arc::new(tls).into())),
            guard,
        })
    }
}

/// Trusts the system's roots and the operator's CA.
fn tls_config(settings: &Sinks) -> Result<ClientConfig, BoxError> {
    let extra = settings.ca.iter().flat_map(|Pem(pem)| CertificateDer::pem_slice_iter(pem.as_bytes()));
    let provider = crate::net::provider();
    let verifier = Verifier::new_with_extra_roots(extra.collect::<Result<Vec<_>, _>>()?, provider.clone())?;
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// For when a subscription is saved. An address that has not changed is not judged again.
pub async fn check(
    outbound: &Outbound,
    sink: &subscription::Sink,
    old: Option<&subscription::Sink>,
) -> Result<(), InputError> {
    sink.check_change(old, chrono::Utc::now())?;
    match sink.destination() {
        Destination::Urls(urls) => {
            for (field, url) in urls {
                if !matches!(old.map(subscription::Sink::destination), Some(Destination::Urls(old)) if old.contains(&(field, url)))
                {
                    outbound
                        .guard
                        .check_url(url)
                        .await
                        .map_err(|refusal| InputError::invalid(field, refusal.to_string()))?;
                }
            }
            Ok(())
        }
        Destination::Kafka(sink) => kafka::check(&outbound.kafka.config, &outbound.guard, sink),
        Destination::Aws { role_arn, foreign_queue } => outbound.aws.trust.check(role_arn, foreign_queue),
        Destination::Reader => Ok(()),
    }
}

/// `None` for a pull subscription, to which nothing is sent.
pub fn open(outbound: &Outbound, subscription: &Subscription, standing: &Standing) -> Option<Box<dyn Sink>> {
    use subscription::Sink as Settings;
    let Outbound { aws, brokers, http, kafka, guard } = outbound;
    Some(match &subscription.document.sink {
        Settings::Webhook(sink) => {
            Box::new(webhook::Endpoint::new(http.clone(), sink, subscription, &standing.rules))
        }
        Settings::Sqs(sink) => Box::new(AwsSink::new(
            sqs::Queue(sink.clone()),
            sink.access(),
            aws.clone(),
            subscription,
            standing,
        )),
        Settings::EventBridge(sink) => Box::new(AwsSink::new(
            eventbridge::Bus(sink.clone()),
            sink.access(),
            aws.clone(),
            subscription,
            standing,
        )),
        Settings::RabbitMq(sink) => Box::new(rabbitmq::Exchange::new(brokers.clone(), sink, subscription)),
        Settings::Kafka(sink) => Box::new(kafka::Topic::new(kafka.clone(), guard, sink, subscription)),
        Settings::Pull(_) => return None,
    })
}
