//! A persistent, mandatory AMQP 0-9-1 publish that the broker confirms.

mod brokers;
mod link;

use std::sync::Arc;

pub use brokers::Brokers;
use futures_util::future::BoxFuture;
use lapin::{
    BasicProperties, Confirmation, ErrorKind,
    options::BasicPublishOptions,
    types::{AMQPValue, FieldTable},
};
use link::{Link, explain};
use tokio::time::{Instant, timeout_at};

use super::{Message, SendResult, Sink, Slice, message::hash_body, one_line};
use crate::{
    event::json::STRUCTURED,
    subscription::{RabbitMq, SHORT_STRING_BYTES, Subscription},
    tenant::TenantId,
    time::duration::Span,
};

const PERSISTENT: u8 = 2;

pub struct Exchange {
    brokers: Arc<Brokers>,
    tenant: TenantId,
    sink: RabbitMq,
    timeout: Span,
}

impl Sink for Exchange {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>> {
        Box::pin(async { Slice::from([self.attempt(&messages[0]).await]) })
    }
}

impl Exchange {
    pub fn new(brokers: Arc<Brokers>, sink: &RabbitMq, subscription: &Subscription) -> Self {
        let timeout = subscription.document.delivery.timeout;
        Self { brokers, tenant: subscription.tenant.clone(), sink: sink.clone(), timeout }
    }

    async fn attempt(&self, message: &Message) -> SendResult {
        let key = self.sink.routing_key.as_deref().unwrap_or(message.event.kind());
        if key.len() > SHORT_STRING_BYTES {
            return SendResult::unfit(format!(
                "its type is over {SHORT_STRING_BYTES} bytes, too long for a routing key"
            ));
        }
        let deadline = Instant::now() + self.timeout.0;
        let link = match timeout_at(deadline, self.brokers.link(&self.tenant, &self.sink)).await {
            Ok(Ok(link)) => link,
            Ok(Err(error)) => return SendResult::failed(format!("could not connect: {error}")),
            Err(_) => return SendResult::failed(format!("timed out: not connected within {}", self.timeout)),
        };
        let body = message.event.to_structured();
        let result = match timeout_at(deadline, self.publish(&link, key, message, &body)).await {
            Ok(Ok(Confirmation::Ack(None))) => SendResult::accepted(),
            Ok(Ok(Confirmation::Ack(Some(_)))) => SendResult::failed(format!(
                "the message is unroutable: no queue is bound to the exchange `{}` for the key `{}`",
                self.sink.exchange,
                one_line(key)
            )),
            Ok(Ok(_)) => {
                SendResult::failed("the broker refused the message (basic.nack): a queue may be full")
            }
            Ok(Err(error)) if is_too_large(&error) => {
                SendResult::unfit(format!("it is too large: {}", explain(&error)))
            }
            Ok(Err(error)) => SendResult::failed(explain(&error)),
            Err(_) => {
                // The path to the broker may be dead, and the connection holds all that it could not write.
                link.retire();
                let why =
                    if link.is_blocked() { ": it blocks publishers for lack of memory or disk" } else { "" };
                SendResult::failed(format!(
                    "timed out: the broker did not confirm within {}{why}",
                    self.timeout
                ))
            }
        };
        SendResult { body_sha256: Some(hash_body(&body)), ..result }
    }

    async fn publish(
        &self,
        link: &Link,
        key: &str,
        message: &Message,
        body: &[u8],
    ) -> lapin::Result<Confirmation> {
        let Message { id, event, trace, .. } = message;
        let mut headers = FieldTable::default();
        for (name, value) in super::headers::trace(trace) {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let mut properties = BasicProperties::default()
            .with_content_type(STRUCTURED.into())
            .with_delivery_mode(PERSISTENT)
            .with_message_id(id.as_str().into())
            .with_headers(headers);
        if event.kind().len() <= SHORT_STRING_BYTES {
            properties = properties.with_type(event.kind().into());
        }
        let options = BasicPublishOptions { mandatory: true, immediate: false };

        let (channel, _turn) = link.lend().await?;
        let exchange = self.sink.exchange.as_str().into();
        let confirm = channel.basic_publish(exchange, key.into(), options, body, properties).await?;
        let confirmation = confirm.await?;
        link.take_back(channel);
        Ok(confirmation)
    }
}

/// The broker's `max_message_size` is not announced, and has no reply code of its own.
fn is_too_large(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(reply) if reply.get_message().as_str().starts_with("PRECONDITION_FAILED - message size"))
}
