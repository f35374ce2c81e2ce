//! What can be subscribed to: each type's fields, and the request that a receiver gets for it.

use super::subscription_changes::send_ping;
use crate::{
    api::asyncapi,
    console::prelude::*,
    event::{indent, json::STRUCTURED},
};

const PATH: &str = "catalog";
/// The most subscriptions that a test can be sent to.
const OFFERED: i64 = 100;

fn subscribe(caller: &Caller, entry: &CatalogEntry) -> Markup {
    html! { @if caller.scope() == Scope::Tenant { a.button href=(link("subscriptions/new", &[("type", Some(&entry.selector()))])) { "Subscribe" } } }
}

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["q"])?;
    let page = app
        .catalog
        .list(&caller, CatalogFilter { source: None, text: form.given("q") }, paging(&mut params)?)
        .await?;
    let rows = page.items.iter().map(|entry| {
        let major = entry.major.to_string();
        let own = link("catalog/type", &[("source", Some(&entry.source)), ("key", Some(&entry.event_key)), ("major", Some(&major))]);
        [
            html! { a.name href=(own) { (entry.selector()) } @if entry.deprecated { " " (badge("deprecated")) } },
            html! { (entry.description.as_deref().unwrap_or_default()) },
            html! { (entry.source) },
            subscribe(&caller, entry),
        ]
    });
    let body = html! {
        header { h1 { "Catalog" } (filter_bar(PATH, form.text("q", "Search", "", ""))) }
        @if page.items.is_empty() {
            (no_rows(PATH, &form, empty("No events are described yet", html! { "A subscription can still take a type by its name, or all events." })))
        } @else {
            (table(["Type", "Description", "Source", ""], rows))
            (pager(PATH, &form, page.next_cursor.as_deref()))
            p { a href="catalog/asyncapi.json" download { "Download it as AsyncAPI" } }
        }
    };
    Ok(HtmlPage::new("Catalog", body))
}

pub async fn as_asyncapi(app: App, caller: Caller) -> Result<Response> {
    asyncapi::of_catalog(&app, &caller).await
}

pub async fn show(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let query = Form::of_query(&mut params, &["source", "key", "major"])?;
    let entry = app
        .catalog
        .get(&caller, query.exact("source"), query.exact("key"), query.parsed("major")?.unwrap_or(1))
        .await?;
    let fields = entry.fields();
    let rows = fields.iter().map(|field| {
        [
            html! { code { (field.name()) } },
            html! { (field.kinds.join(" or ")) small { @if field.is_required { "always there" } } },
            html! {
                (field.description.as_deref().unwrap_or_default())
                @if !field.choices.is_empty() { small { "One of " (field.choices.join(", ")) } }
            },
            html! { @if let Some(example) = &field.example { code { (example) } } },
        ]
    });
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(PATH) { "Catalog" } }
        header { h1 { (entry.selector()) @if entry.deprecated { " " (badge("deprecated")) } } (subscribe(&caller, &entry)) }
        @if let Some(description) = &entry.description { p { (description) } }
        p.quiet { "From " (entry.source) ", version " (entry.schema_version) "." }
        h2 { "The fields of its data" }
        @if fields.is_empty() { (empty("They are not described", html! { "Search the events for one of this type to see its data." })) }
        @else { (table(["Field", "Kind", "Description", "Example"], rows)) }
        @if let Some(schema) = &entry.schema { (fold("Its JSON Schema", false, payload(schema.get().as_bytes()))) }
        @if let Some((first, others)) = entry.example_events.split_first() {
            section.card {
                h2 { "What your endpoint gets" }
                p.quiet { "With a subscription's usual settings. The id, the time and the signature differ in each request." }
                (example_request(first.to_raw().get()))
                @for other in others { details { summary { "Another example" } (payload(other.to_raw().get().as_bytes())) } }
            }
            (test_form(&app, &caller, &entry).await?)
        }
    };
    Ok(HtmlPage::new(entry.selector(), body))
}

fn example_request(event: &str) -> Markup {
    html! {
        pre tabindex="0" {
            "POST /your/endpoint HTTP/1.1\nContent-Type: " (STRUCTURED) "\nwebhook-id: msg_…\nwebhook-timestamp: "
            (chrono::Utc::now().timestamp()) "\nwebhook-signature: v1,…\n\n" (indent(event).as_deref().unwrap_or(event))
        }
    }
}

async fn test_form(app: &Services, caller: &Caller, entry: &CatalogEntry) -> Result<Markup> {
    let all = app
        .subscription_lists
        .list(caller, &SubscriptionFilter::default(), Paging::first(OFFERED))
        .await?
        .items;
    let choices = Vec::from_iter(
        all.iter().filter(|one| !one.document.sink.is_pull()).map(|one| (one.id.to_string(), name(one))),
    );
    let form = Form::of(&[("example", Some(&entry.selector()))]);
    let controls = html! {
        div.card {
            h2 { "Send it as a test" }
            @if choices.is_empty() { p.quiet { "Subscribe first. You can then send this example to your endpoint from here." } } @else {
                p.quiet { "It has this data and the type " code { "hub.ping" } ", so that your system does not take it for a real one." }
                (form.hidden("example"))
                div.inline { (form.choice("to", "To", &Vec::from_iter(choices.iter().map(|(id, name)| (&**id, &**name))))) button.primary { "Send a test" } }
            }
        }
    };
    Ok(change(caller, "catalog/test", controls))
}

pub async fn send_test(app: App, caller: Caller, form: Form) -> Result<Done> {
    let to = app.subscriptions.get(&caller, form.parsed("to")?.unwrap_or_default()).await?;
    send_ping(&app, &caller, &to, &form).await
}
