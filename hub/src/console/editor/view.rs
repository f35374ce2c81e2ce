//! How the editor looks.

use std::collections::BTreeMap;

use super::document;
use crate::{console::prelude::*, subscription::Signature};

/// The most types and plugins that the form lists. Other types can still be typed in.
const OFFERED: i64 = 200;

pub struct Editor {
    pub app: App,
    pub caller: Caller,
    /// `None` for a new subscription.
    pub saved: Option<Subscription>,
    pub form: Form,
}

impl Editor {
    pub async fn page(mut self, preview: Option<&Preview>, refusal: Option<&Error>) -> Result<HtmlPage> {
        let entries =
            self.app.catalog.list(&self.caller, None, Paging::first(OFFERED)).await?.items.into_iter();
        let offered: BTreeMap<_, _> = entries
            .map(|entry| (format!("{}@{}", entry.event_key, entry.major), entry.description))
            .collect();
        let chosen = Vec::from_iter(document::types(&self.form).into_iter().map(String::from));
        let typed =
            Vec::from_iter(chosen.iter().filter(|selector| !offered.contains_key(*selector)).cloned());
        self.form.set("types", typed.join(", "));
        let plugins = self.app.plugins.list(&self.caller, Paging::first(OFFERED)).await?.items;

        let (form, title) = (&self.form, if self.saved.is_some() { "Edit" } else { "New subscription" });
        let is_at_fault = |part| form.faulty.as_ref().is_some_and(|name| name.starts_with(part));
        let body = html! {
            @match &self.saved {
                Some(saved) => (heading(saved, title)),
                None => { nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } } h1 { (title) } }
            }
            (problem(refusal))
            form.pair.editor method="post" {
                div {
                    @for hidden in ["nonce", "kept"] { input type="hidden" name=(hidden) value=(form.get(hidden)); }
                    (form.text("name", "Name", "Large transfers", ""))
                    fieldset.card {
                        legend { "Which events" }
                        div.choices {
                            @for (selector, description) in &offered {
                                label {
                                    input type="checkbox" name="type" value=(selector) checked[chosen.contains(selector)];
                                    span { code { (selector) } small { (description.as_deref().unwrap_or_default()) } }
                                }
                            }
                        }
                        (form.text("types", if offered.is_empty() { "Types" } else { "Other types" }, "", "Separated by commas. `balance.*` is all that begin so, and `*` is every type."))
                        (form.text("sql", "Filter", "subject LIKE 'br-%'", "CloudEvents SQL, on the attributes. To look at the data, use a match plugin."))
                        details open[form.given("source").or(form.given("filters")).is_some()] {
                            summary { "Source and more filters" }
                            (form.text("source", "Only from this source", "", ""))
                            (form.lines("filters", "More filters", r#"[{"prefix": {"subject": "br-"}}]"#, "JSON, in any dialect. All must hold."))
                        }
                    }
                    fieldset.card {
                        legend { "Plugins" }
                        @if plugins.is_empty() {
                            p.quiet { "There are none yet. " a href="/console/plugins" { "Upload one" } " to filter on the data or to change it." }
                        } @else {
                            (self.chain(Hook::Match, "Send only if", r#"{"pointer": "/amount", "gte": "1000.00"}"#, &plugins))
                            (self.chain(Hook::Transform, "Then change it with", r#"{"remove": ["/description"]}"#, &plugins))
                        }
                    }
                    (self.sink())
                    details.card open[is_at_fault("delivery")] {
                        summary { "Ordering, limits and retries" }
                        div.row {
                            (form.choice("delivery.ordering", "Ordering", &[("none", "None"), ("subject", "By subject"), ("all", "All in order")]))
                            (form.text("delivery.timeout", "Timeout", "15s", ""))
                            (form.text("delivery.max_in_flight", "Sends at once", "32", ""))
                            (form.text("delivery.rate_limit", "Sends a second", "no limit", ""))
                        }
                        (form.text("delivery.retry_schedule", "Retry after", "", "One delay for each retry. After the last, the delivery has failed."))
                    }
                    div.actions {
                        // First, so that Enter previews and never saves.
                        button name="action" value="preview" { "Preview" }
                        button.primary name="action" value="save" { @if self.saved.is_some() { "Save" } @else { "Create" } }
                    }
                }
                aside.shown[preview.is_some()] { h2 { "Preview" } (trials(preview)) }
            }
        };
        Ok(HtmlPage::new(title, body))
    }

    /// The controls of the chosen plugins, and of one more.
    fn chain(&self, hook: Hook, label: &str, example: &str, plugins: &[PluginView]) -> Markup {
        let (form, control) = (&self.form, |at, part| format!("{hook}[{at}].{part}"));
        let used = (0..MAX_CHAIN)
            .rfind(|at| form.given(&control(*at, "plugin")).is_some())
            .map_or(0, |last| last + 1);
        let able = plugins.iter().filter(|plugin| plugin.hooks.contains(&hook.to_string()));
        let names = Vec::from_iter(able.map(|plugin| plugin.name.to_string()));
        html! {
            @for at in 0..MAX_CHAIN.min(used + 1) {
                @let chosen = form.get(&control(at, "plugin"));
                @let pinned = chosen.split_once('@').map(|(name, _)| format!("{name}, as saved"));
                @let choices = [("", "No plugin")].into_iter().chain(pinned.as_deref().map(|label| (chosen, label)));
                div.link {
                    (form.choice(&control(at, "plugin"), if at == 0 { label } else { "And" }, &Vec::from_iter(choices.chain(names.iter().map(|name| (&**name, &**name))))))
                    (form.lines(&control(at, "config"), "Its config, in JSON", example, ""))
                }
            }
        }
    }

    fn sink(&self) -> Markup {
        let (form, saved) = (&self.form, self.saved.as_ref().map(|saved| &saved.document.sink));
        let secret = |name: &str, label, example: &str, hint: &str| {
            let was_typed = form.given(name).is_some();
            let placeholder = if was_typed { "As you typed it before" } else { example };
            let control = html! {
                @if name.ends_with("headers") {
                    textarea name=(name) rows="2" placeholder=(placeholder) aria-invalid=[form.invalid(name)] spellcheck="false" {}
                } @else {
                    input type="password" name=(name) placeholder=(placeholder) aria-invalid=[form.invalid(name)] autocomplete="new-password";
                }
            };
            labelled(label, control, hint)
        };
        let stays = if saved.is_some() {
            "Leave it empty to keep what is saved."
        } else {
            "Stored sealed, and never shown."
        };
        let headers = match saved {
            Some(Sink::Webhook(webhook)) if !webhook.headers.is_empty() => {
                let names = Vec::from_iter(webhook.headers.keys().cloned()).join(", ");
                format!("Saved: {names}. `Name:` alone removes one.")
            }
            _ => "One on each line. Stored sealed, and never shown.".into(),
        };
        let has_secret_url = matches!(saved, Some(Sink::Webhook(webhook)) if webhook.secret_url);
        // The form has no controls for `signing`, so it offers a custom signature only to keep one.
        let is_custom = saved.is_some_and(|saved| saved.signature() == Signature::Custom);
        let signatures = [
            ("standard", "Standard Webhooks"),
            ("lerian", "Lerian"),
            ("ed25519", "Ed25519"),
            ("custom", "Custom, as saved"),
        ];
        let broker = saved.filter(|sink| matches!(sink, Sink::RabbitMq(_))).map(destination);
        let trust = self.app.subscriptions.aws_trust(&self.caller).ok();
        let aws = |kind: &str| {
            html! {
                (form.text(&format!("{kind}.region"), "Region", "sa-east-1", ""))
                @if let Some(trust) = &trust {
                    (form.text(&format!("{kind}.role_arn"), "Role", "arn:aws:iam::123456789012:role/events", "Or give keys below."))
                    details { summary { "The role's trust policy" } (payload(trust.trust_policy.to_string().as_bytes())) }
                }
                div.row {
                    (secret(&format!("{kind}.access_key_id"), "Access key id", "", stays))
                    (secret(&format!("{kind}.secret_access_key"), "Secret access key", "", ""))
                }
            }
        };
        html! {
            fieldset.card.sink {
                legend { "Where to" }
                div.kinds {
                    @for kind in Kind::ALL.iter().filter(|kind| saved.is_none_or(|saved| saved.is_pull() == (**kind == Kind::Pull))) {
                        label { input type="radio" name="sink.kind" value=(kind) checked[form.get("sink.kind") == kind.as_str()]; (document::sink_form(*kind).0) }
                    }
                }
                @for kind in Kind::ALL {
                    div data-kind=(kind) { @match kind {
                        Kind::Webhook => {
                            (form.text("webhook.url", "URL", "https://example.com/hook", if has_secret_url { stays } else { "" }))
                            (secret("webhook.headers", "Headers", "Authorization: Bearer …", &headers))
                            div.row {
                                (form.choice("webhook.format", "Format", &[("structured", "The whole CloudEvent"), ("binary", "The data, with ce- headers"), ("data", "The data alone"), ("batch", "A list of whole CloudEvents")]))
                                (form.choice("webhook.signature", "Signature", &signatures[..if is_custom { 4 } else { 3 }]))
                            }
                        }
                        Kind::Pull => (form.text("pull.expires_after_idle", "Delete it once unread for", "never", "Your program reads it with `GET /v1/events`.")),
                        Kind::Sqs => { (form.text("sqs.queue_url", "Queue", "https://sqs.sa-east-1.amazonaws.com/123456789012/events", "")) (aws("sqs")) }
                        Kind::EventBridge => { (form.text("eventbridge.event_bus", "Event bus", "default", "")) (aws("eventbridge")) }
                        Kind::Kafka => {
                            (form.text("kafka.brokers", "Brokers", "kafka.example.com:9093", "Separated by commas. Set `sasl` and certificates through the API."))
                            div.row {
                                (form.text("kafka.topic", "Topic", "", ""))
                                (form.choice("kafka.tls", "Connection", &[("on", "TLS"), ("off", "Plain text")]))
                            }
                        }
                        Kind::RabbitMq => {
                            (secret("rabbitmq.url", "Broker", broker.as_deref().unwrap_or("amqps://user:password@host/vhost"), stays))
                            div.row {
                                (form.text("rabbitmq.exchange", "Exchange", "", ""))
                                (form.text("rabbitmq.routing_key", "Routing key", "the event's type", ""))
                            }
                        }
                    } }
                }
                @if form.given("kept").is_some() {
                    label.tick { input type="checkbox" name="forget"; "Forget the secrets that I typed before" }
                }
            }
        }
    }
}

fn trials(preview: Option<&Preview>) -> Markup {
    html! {
        @match preview.map(|preview| &preview.items) {
            None => (empty("Try it first", html! { "Preview runs these types, filters and plugins on recent events. It sends nothing." })),
            Some(items) if items.is_empty() => (empty("No events are stored yet", html! { "Publish one, then preview again." })),
            Some(items) => {
                p role="status" { strong { (items.iter().filter(|trial| trial.matched).count()) } " of these " (items.len()) " recent events would be sent." }
                @for trial in items {
                    details.trial {
                        summary { (badge(if trial.matched { "would be sent".into() } else { trial.outcome.to_string() })) " " (trial.event_type) small { (trial.event_id) } }
                        @if let Some(error) = &trial.error { p { strong { (error) } } }
                        @if let Some(event) = &trial.event { (payload(event.get().as_bytes())) } @else { p.quiet { "Nothing would be sent." } }
                        @if !trial.log.is_empty() { h3 { "Plugin log" } (payload(trial.log.as_bytes())) }
                    }
                }
            }
        }
    }
}
