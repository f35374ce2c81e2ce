//! A webhook's `request` and `response` plugins, which its sink calls in the middle of an attempt.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;

use super::{
    Chain, Host, LoadError, Module, Payer, Sandbox, Visible,
    hooks::Guest,
    limits::append_log,
    threads::Threads,
    webhook::{Outgoing, ReceiverAnswer, Ruling},
};
use crate::subscription::{Hook, Link, Masks, SECRET, SECRET_WORD_BYTES, Shape, Webhook};

/// The two plugins of one attempt, loaded. An error of theirs is whole, for the subscription's owner.
pub struct Exchange {
    sandbox: Arc<Sandbox>,
    threads: Threads,
    payer: Payer,
    now: DateTime<Utc>,
    plugins: Vec<(Hook, Arc<Link>, Arc<Module>)>,
    /// For their secrets, which they may put in a request and a receiver may quote.
    pub masks: Masks,
    /// The words in the headers that a plugin with secrets has made.
    header_words: Mutex<Vec<String>>,
    trace: Mutex<ExchangeTrace>,
}

/// What an attempt's history shows of the two.
#[derive(Default)]
pub struct ExchangeTrace {
    pub log: String,
    /// The method and the path, with a space between them.
    pub request: Option<String>,
}

impl Host {
    /// `None` if the chain has neither plugin. The inner error is why one of them may not run.
    pub async fn exchange(
        &self,
        chain: &Chain,
        payer: &Payer,
        now: DateTime<Utc>,
    ) -> Result<Result<Option<Box<Exchange>>, String>, LoadError> {
        let mut plugins = Vec::new();
        for (hook, link) in &chain.exchange {
            match self.tenants_module(chain, payer, *hook, link).await? {
                Ok(module) => plugins.push((*hook, link.clone(), module)),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok((!plugins.is_empty()).then(|| {
            Box::new(Exchange {
                sandbox: self.sandbox.clone(),
                threads: self.threads.clone(),
                payer: payer.clone(),
                now,
                masks: Masks::of(plugins.iter().map(|(_, link, _)| &**link)),
                plugins,
                header_words: Mutex::default(),
                trace: Mutex::default(),
            })
        })))
    }
}

impl Exchange {
    fn plugin(&self, wanted: Hook) -> Option<&(Hook, Arc<Link>, Arc<Module>)> {
        self.plugins.iter().find(|(hook, ..)| *hook == wanted)
    }

    /// The name of its `response` plugin, if it has one.
    pub fn judge(&self) -> Option<String> {
        self.plugin(Hook::Response).map(|(_, link, _)| link.plugin.to_string())
    }

    /// `None` if there is no `request` plugin.
    pub async fn request(
        &self,
        sink: &Arc<Webhook>,
        event: &Visible,
        outgoing: Outgoing,
    ) -> Result<Option<Shape>, String> {
        let (sink, event) = (sink.clone(), event.clone());
        let shape =
            self.call(Hook::Request, move |guest, config| guest.request(&sink, &event, config, &outgoing));
        let shape = shape.await?;
        self.trace.lock().request = shape
            .as_ref()
            .map(|shape| format!("{} {}", shape.method, self.masks.hide_in(shape.path.clone())));
        if let Some(shape) = shape.as_ref().filter(|_| !self.masks.is_empty()) {
            let words = shape.headers.values().flat_map(|value| value.split(' '));
            *self.header_words.lock() =
                words.filter(|word| word.len() >= SECRET_WORD_BYTES).map(String::from).collect();
        }
        Ok(shape)
    }

    /// Takes the plugins' secrets, and the headers that may have been made of them, out of a receiver's answer.
    pub fn hide_in(&self, answer: String) -> String {
        self.header_words
            .lock()
            .iter()
            .fold(self.masks.hide_in(answer), |text, word| text.replace(word, SECRET))
    }

    /// `None` leaves it to the hub.
    pub async fn response(&self, answer: ReceiverAnswer, event: &Visible) -> Result<Option<Ruling>, String> {
        let event = event.clone();
        let ruling = self.call(Hook::Response, move |guest, config| guest.response(&answer, &event, config));
        Ok(ruling.await?.flatten())
    }

    pub fn edit_log(&self, edit: impl FnOnce(String) -> String) {
        let log = &mut self.trace.lock().log;
        *log = edit(std::mem::take(log));
    }

    pub fn take_trace(&self) -> ExchangeTrace {
        std::mem::take(&mut self.trace.lock())
    }

    async fn call<T: Send + 'static>(
        &self,
        hook: Hook,
        run: impl Fn(&mut Guest, &str) -> wasmtime::Result<T> + Send + 'static,
    ) -> Result<Option<T>, String> {
        let Some((_, link, module)) = self.plugin(hook) else { return Ok(None) };
        let (sandbox, now, own_link, module) = (self.sandbox.clone(), self.now, link.clone(), module.clone());
        let call = move || {
            Some(sandbox.call(&module, Some(hook), now, |guest| {
                let config = guest.config_of(&own_link);
                run(guest, &config)
            }))
        };
        let call = self.threads.run(self.payer.clone(), call).await.ok_or("the sandbox failed")?;
        append_log(&mut self.trace.lock().log, &self.masks.hide_in(call.log), call.result.is_err());
        let failed = |error| format!("{hook} plugin `{}` failed: {}", link.plugin, self.masks.hide_in(error));
        call.result.map(Some).map_err(failed)
    }
}
